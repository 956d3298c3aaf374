// The card of an open question, in the inbox and in its session.

import { catalogue } from "../catalogue.js";
import { answer } from "../questions.js";
import { link } from "../state.js";
import { Component, Fragment, h } from "../vendor/preact/preact.mjs";
import { Form } from "./form.js";
import { Guard, Icon, Loading, placeOf, titleOf } from "./parts.js";
import { Exact } from "./text.js";
import { ToolDetail } from "./tool.js";

/** @import {Json} from "../link.js" */
/** @import {Question} from "../questions.js" */

/** A tap that was meant for what stood here before must not approve this. */
const SETTLE_MS = 400;

/** @param {{params: Json, call: Json, disabled: boolean, answer: (result: Json) => void}} props */
function Permission({ params, call, disabled, answer }) {
  const button = (/** @type {Json} */ { optionId, name, kind }) => {
    const onClick = () => answer({ outcome: { outcome: "selected", optionId } });
    const look = kind === "allow_once" ? "primary" : String(kind).startsWith("reject") ? "danger" : "";
    return h("button", { class: look, disabled, onClick }, String(name));
  };
  const detail = h(Guard, { data: call }, h(ToolDetail, { call, isQuestion: true }));
  return h(Fragment, null, detail, h("div", { class: "actions" }, params.options.map(button)));
}

/** @extends {Component<{question: Question, place: number, showsSession?: boolean}, {settledAt?: number}>} */
export class QuestionCard extends Component {
  #timer = 0;

  componentDidMount() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.setState({ settledAt: this.props.place }), SETTLE_MS);
  }

  /** @param {{place: number}} before */
  componentDidUpdate(before) {
    if (before.place !== this.props.place) this.componentDidMount();
  }

  componentWillUnmount() {
    clearTimeout(this.#timer);
  }

  render() {
    const { key, sessionId, params, isForm, answer: given } = this.props.question;
    const session = catalogue.followed.get(sessionId);
    const info = catalogue.sessions?.find((other) => other.sessionId === sessionId);
    const call = session?.transcript?.described(params.toolCall) ?? params.toolCall ?? {};
    // Until its history is here, the card may lack the command.
    const disabled = Boolean(given) || this.state.settledAt !== this.props.place || !session?.hasHistory;
    const shared = { params, disabled, answer: (/** @type {Json} */ result) => answer(key, result) };
    const origin = [h("span", null, h("b", null, titleOf(info ?? {})), h("small", null, placeOf(info))), h(Icon, { name: "more" })];
    return h(
      "article",
      { class: "question" },
      this.props.showsSession && h("a", { class: "origin", href: `#/s/${sessionId}` }, origin),
      h("p", { class: "label" }, isForm ? "The agent asks" : "Needs approval"),
      h("p", { class: "ask" }, isForm ? String(params.message) : h(Exact, { text: call.title ?? "A tool call" })),
      h(Guard, { data: params }, isForm ? h(Form, shared) : h(Permission, { ...shared, call })),
      given && h(Loading, { label: link.isLive ? "Sending your answer" : "Your answer is sent when the server is back" }),
    );
  }
}
