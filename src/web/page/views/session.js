// One session: its header, conversation, questions and composer.

import { openQuestions, questions } from "../questions.js";
import { link, report } from "../state.js";
import { Component, Fragment, createRef, h } from "../vendor/preact/preact.mjs";
import { Composer } from "./composer.js";
import { Empty, Icon, Liveness, Loading, OfflineBanner, placeOf, titleOf } from "./parts.js";
import { QuestionCard } from "./question.js";
import { Scroller } from "./scroller.js";
import { Unsent } from "./unsent.js";

/** @import {RefObject} from "../vendor/preact/preact.mjs" */
/** @import {Route} from "../route.js" */
/** @import {Session} from "../session.js" */

/** What follows the last item. @param {{session: Session}} props */
function Tail({ session }) {
  const [open, unsent] = [openQuestions(session.id), session.outbox.unseen];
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
    session.isBusy && session.isAttached && !open.length && h(Loading, { label: activity }),
    h(Unsent, { session, prompts: unsent }),
  );
}

/** A screen reader is told of a turn's course, and not of every chunk. @param {Session} session */
const announcement = (session) => (openQuestions(session.id).length ? "The agent has a question" : session.isBusy ? "" : "The agent is idle");

/** @extends {Component<{session: Session, route: Route, isGuest: boolean}, {isForking?: boolean}>} */
export class SessionView extends Component {
  /** @type {RefObject<Scroller | null>} */
  #scroller = createRef();

  async #fork() {
    this.setState({ isForking: true });
    try {
      location.hash = `#/s/${(await link.request("session/fork", { sessionId: this.props.session.id })).sessionId}`;
    } catch (error) {
      report(error);
    }
    this.setState({ isForking: false });
  }

  render() {
    const { session, route, isGuest } = this.props;
    const fork = { class: "round", "aria-label": "Fork", title: "Fork", disabled: !session.isAttached || this.state.isForking, onClick: () => this.#fork() };
    const title = h("h1", { tabIndex: -1 }, session.info ? titleOf(session.info) : "Session");
    const header = h(
      "header",
      { class: "bar" },
      !isGuest && h("a", { class: "round", href: "#/", "aria-label": "Inbox and all sessions" }, h(Icon, { name: "back" })),
      h("div", { class: "titles" }, title, h("small", null, placeOf(session.info))),
      !session.failure && h(Liveness, { isLive: session.isAttached }),
      !isGuest && h("button", fork, h(Icon, { name: "fork" })),
    );
    const scroller = { ref: this.#scroller, session, route };
    const body = session.failure
      ? h(Empty, { icon: "alert", title: "This session cannot be shown" }, session.failure)
      : [h(Scroller, scroller, h(Tail, { session })), h(Composer, { session, onSend: () => this.#scroller.current?.toEnd() })];
    return h("main", { class: "session" }, header, h(OfflineBanner, null), body, h("p", { class: "unseen", role: "status" }, announcement(session)));
  }
}
