// The first screen: the inbox, and the sessions by project.

import { catalogue } from "../catalogue.js";
import { openQuestions, questions } from "../questions.js";
import { link } from "../state.js";
import { h } from "../vendor/preact/preact.mjs";
import { SessionList } from "./list.js";
import { Icon, Liveness, OfflineBanner, Origin } from "./parts.js";
import { QuestionCard } from "./question.js";
import { Search } from "./search.js";
import { NewSession } from "./start.js";
import { Steady } from "./steady.js";
import { Unsent } from "./unsent.js";

const Sessions = () => h("section", { class: "sessions" }, h("div", { class: "heading" }, h("h2", null, "Sessions"), h(NewSession, null)), h(Search, null, h(SessionList, null)));

function Inbox() {
  const cards = [...questions.values()].map((question) => h(QuestionCard, { key: question.key, question, showsSession: true }));
  const count = openQuestions().length;
  const unasked = catalogue.sessions?.some((info) => info.state === "waiting_for_approval");
  const calm = unasked ? "A session waits for an answer: see below." : "Nothing is waiting for you.";
  const isKnown = catalogue.sessions && link.isLive;
  return h(
    "section",
    { class: "inbox" },
    h("div", { class: "heading" }, h("h2", null, "Inbox"), h("span", { class: "count", role: "status" }, count > 0 && `${count} waiting`)),
    cards.length ? cards : h("p", { class: "calm" }, h(Icon, { name: isKnown && !unasked ? "check" : "dash" }), isKnown ? calm : "Questions appear here while the page is live."),
  );
}

/** Nothing waits to be sent out of the user's sight. */
function Outgoing() {
  const cards = [...catalogue.followed.values()].flatMap((session) => {
    if (!session.outbox.prompts.length && !session.stop.waiting) return [];
    return h("article", { key: session.id, class: "outgoing" }, h(Origin, { sessionId: session.id }), h(Unsent, { session }));
  });
  return cards.length ? h("section", null, h("div", { class: "heading" }, h("h2", null, "Not sent yet")), cards) : null;
}

const logo = () => h("img", { class: "logo", src: "icon.svg", alt: "" });

export const Home = () =>
  h(
    "main",
    { class: "home" },
    h("header", { class: "bar" }, logo(), h("h1", { class: "titles", tabIndex: -1 }, "rejoin"), h(Liveness, null)),
    h(OfflineBanner, null),
    h(Steady, { name: "home" }, h(Inbox, null), h(Outgoing, null), h(Sessions, null)),
  );

/** Beside a session, on a wide screen. */
export function Sidebar() {
  const waiting = openQuestions().length;
  const count = waiting > 0 && h("span", { class: "count" }, `${waiting} waiting`);
  return h(
    "nav",
    { class: "sidebar", "aria-label": "Sessions" },
    h("a", { class: "bar", href: "#/" }, logo(), h("b", { class: "titles" }, "Inbox"), count),
    h(Steady, { name: "sidebar" }, h(Sessions, null)),
  );
}
