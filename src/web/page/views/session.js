// One session: its header, conversation, questions and composer.

import { openQuestions, questions } from "../questions.js";
import { link } from "../state.js";
import { device } from "../storage.js";
import { Component, Fragment, createRef, h } from "../vendor/preact/preact.mjs";
import { Composer } from "./composer.js";
import { Manage } from "./manage.js";
import { Empty, Icon, Liveness, Loading, OfflineBanner, infoOf, placeOf, titleOf } from "./parts.js";
import { QuestionCard } from "./question.js";
import { Scroller } from "./scroller.js";
import { Queued, Unsent } from "./unsent.js";

/** @import {RefObject} from "../vendor/preact/preact.mjs" */
/** @import {Route} from "../route.js" */
/** @import {Session} from "../session.js" */

/** What follows the last item. @param {{session: Session}} props */
function Tail({ session }) {
  const [open, unsent] = [openQuestions(session.id), session.outbox.prompts];
  // The transcript says how a question ended, so its card stays only to hold the place of those that were open with it.
  const cards = [...questions.values()].filter(({ sessionId, ending }) => sessionId === session.id && (!ending || open.some(({ askedAt }) => askedAt < ending.at)));
  const isEmpty = session.hasHistory && !session.transcript?.items.length && !unsent.length && !session.isBusy;
  const activity = session.info?.state === "waiting_for_approval" ? "Waiting for approval" : "Working";
  return h(
    Fragment,
    null,
    !session.hasHistory && link.status !== "offline" && h(Loading, { label: "Opening the session" }),
    !session.hasHistory && link.status === "offline" && h("p", { class: "note" }, "This browser has no copy of the conversation"),
    isEmpty && h(Empty, { icon: "chat", title: "Nothing here yet" }, "The conversation begins with the first prompt."),
    cards.map((question) => h(QuestionCard, { key: question.key, question })),
    session.isBusy && session.isAttached && !open.length && !session.isStopping && h(Loading, { label: activity }),
    h(Unsent, { session }),
  );
}

/** @param {{session: Session, isGuest: boolean}} props */
function Facts({ session: { info }, isGuest }) {
  const parent = info?.parent && infoOf(info.parent);
  const origin = info?.parent && !isGuest && [h("a", { href: `#/s/${info.parent}` }, parent ? `Fork of ${titleOf(parent)}` : "Fork of another session"), " · "];
  return h("small", null, isGuest && "Shared with you · ", info?.isArchived && "Archived · ", origin, placeOf(info));
}

/** A screen reader is told of a turn's course, and not of every chunk. @param {Session} session */
const announcement = (session) => (openQuestions(session.id).length ? "The agent has a question" : session.isBusy ? "" : "The agent is idle");

/** @extends {Component<{session: Session, route: Route, isGuest: boolean}>} */
export class SessionView extends Component {
  /** @type {RefObject<Scroller | null>} */
  #scroller = createRef();

  render() {
    const { session, route, isGuest } = this.props;
    const title = h("h1", { tabIndex: -1 }, session.info ? titleOf(session.info) : "Session");
    const header = h(
      "header",
      { class: "bar" },
      (!isGuest || device.get("token")) && h("a", { class: "round", href: "#/", "aria-label": "Inbox and all sessions" }, h(Icon, { name: "back" })),
      h("div", { class: "titles" }, title, h(Facts, { session, isGuest })),
      !session.failure && h(Liveness, { isLive: session.isAttached, isReadOnly: session.info?.canGoOn === false && !session.isBusy }),
      !isGuest && h(Manage, { session }),
    );
    const scroller = { handle: this.#scroller, session, route };
    const toEnd = () => this.#scroller.current?.toEnd();
    const body = session.failure
      ? h(Empty, { icon: "alert", title: "This session cannot be shown" }, session.failure)
      : [h(Scroller, scroller, h(Tail, { session })), h(Queued, { session, onSteer: toEnd }), h(Composer, { session, onSend: toEnd })];
    return h("main", { class: "session" }, header, h(OfflineBanner, null), body, h("p", { class: "unseen", role: "status" }, announcement(session)));
  }
}
