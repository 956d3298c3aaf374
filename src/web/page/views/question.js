// The card of a question, in the inbox and in its session.

import { Fragment, h } from "../vendor/preact/preact.mjs";
import { Actions } from "./actions.js";
import { Form } from "./form.js";
import { Guard, Loading, Origin } from "./parts.js";
import { SignIn } from "./signin.js";
import { Exact } from "./text.js";
import { ToolDetail } from "./tool.js";

/** @import {Json} from "../link.js" */
/** @import {Question} from "../questions.js" */

/** @param {Json} option */
const rejects = (option) => String(option.kind).startsWith("reject");
/** @param {Json} call */
const subjectOf = ({ title, rawInput, content, locations }) => [title, rawInput, content, locations];

/** Nothing but a rejection is offered until the card shows what it is about. @param {{question: Question}} props */
function Permission({ question }) {
  const { call, announced, failure, params } = question;
  const isShown = announced && subjectOf(call).some((part) => Object.keys(part ?? {}).length > 0);
  const choices = params.options.filter((/** @type {Json} */ option) => isShown || rejects(option)).map((/** @type {Json} */ option) => ({
    label: String(option.name),
    look: option.kind === "allow_once" ? "primary" : rejects(option) ? "danger" : "",
    act: () => question.choose(String(option.name), { outcome: { outcome: "selected", optionId: option.optionId } }),
  }));
  const reason = announced ? "The agent did not say what this call does" : failure && `What this call does cannot be read (${failure})`;
  const lack = reason ? h("p", { class: "failure" }, `${reason}, so it cannot be allowed here.`) : h(Loading, { label: "Finding the command" });
  return h(
    Fragment,
    null,
    isShown ? h(Guard, { data: call }, h(ToolDetail, { call, isQuestion: true })) : lack,
    h(Actions, { question, choices, subject: subjectOf(call) }),
  );
}

/** @param {{question: Question, showsSession?: boolean}} props */
export function QuestionCard({ question, showsSession }) {
  const { key, sessionId, params, isForm, ending, announced, failure } = question;
  const isLink = isForm && params.mode === "url";
  return h(
    "article",
    { class: ending ? "question ended" : "question", "data-key": key, "aria-busy": !isForm && !announced && !failure },
    showsSession && h(Origin, { sessionId }),
    h("p", { class: "label" }, ending ? "Closed" : isLink ? "The agent asks you to open a link" : isForm ? "The agent asks" : "Needs approval"),
    h("p", { class: "ask" }, isForm ? String(params.message) : h(Exact, { text: question.call.title ?? "A tool call" })),
    h(Guard, { data: params }, h(isLink ? SignIn : isForm ? Form : Permission, { question })),
  );
}
