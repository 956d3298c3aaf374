// One item of a conversation.

import { verdictOf } from "../questions.js";
import { attempt, changed, nameOf } from "../state.js";
import { share } from "../storage.js";
import { merged } from "../transcript.js";
import { Component, Fragment, h } from "../vendor/preact/preact.mjs";
import { Block, Markdown } from "./markdown.js";
import { Guard, Icon, Loading } from "./parts.js";
import { Exact, Output, sizeOf, withoutEscapes } from "./text.js";
import { ToolDetail } from "./tool.js";

/** @import {ComponentChildren} from "../vendor/preact/preact.mjs" */
/** @import {Json} from "../link.js" */
/** @import {Session} from "../session.js" */
/** @import {Item, Row} from "../transcript.js" */

/** @type {Record<string, [import("./parts.js").IconName, string]>} */
const STATUSES = {
  pending: ["ring", "Pending"],
  in_progress: ["busy", "Running"],
  completed: ["check", "Done"],
  failed: ["cross", "Failed"],
  unfinished: ["dash", "Not finished"],
};

/** @type {Record<string, string>} */
const STOPS = {
  requested: "Cancelled",
  deadline: "Stopped at its deadline",
  dropped: "Cancelled, since its client left",
  shutdown: "Stopped, since its host shut down",
  max_tokens: "The model reached its length limit",
  max_turn_requests: "The turn reached its limit of model requests",
  refusal: "The model refused to go on",
};

/** @param {{status: string}} props */
function Status({ status }) {
  const [name, words] = STATUSES[status] ?? STATUSES.pending;
  return h("span", { class: `status ${name}`, role: "img", "aria-label": words }, h(Icon, { name }));
}

/**
 * What it holds is built only while it is open.
 * @extends {Component<{kind: string, summary: ComponentChildren, opens?: boolean, onToggle?: (isOpen: boolean) => void, children?: ComponentChildren}, {isOpen?: boolean}>}
 */
class Fold extends Component {
  render() {
    const open = this.state.isOpen ?? Boolean(this.props.opens);
    const onToggle = (/** @type {Event} */ event) => {
      const isOpen = /** @type {HTMLDetailsElement} */ (event.target).open;
      this.setState({ isOpen });
      this.props.onToggle?.(isOpen);
    };
    return h("details", { class: this.props.kind, open, onToggle }, h("summary", null, this.props.summary, h(Icon, { name: "more" })), open && this.props.children);
  }
}

/** @param {{text: string}} props */
const plain = ({ text }) => h("p", { class: "verbatim" }, withoutEscapes(text));

/** @typedef {{row: Row, session: Session, sought?: string}} Props `sought` is the text of a search that found this row. */

/** Stands for what comes only when it is asked for. @param {Props & {what: string, bytes: number}} props */
function LeftOut({ row, session, what, bytes }) {
  if (isWanted({ row, session })) return h(Loading, { label: session.isAttached ? `Loading ${sizeOf(bytes)}` : "Waiting for the server" });
  const onClick = () => {
    session.want(row);
    changed();
  };
  return h("button", { class: "unfolds", onClick }, `Show ${what} (${sizeOf(bytes)})`);
}

/** @param {Props} props */
const isWanted = ({ row, session }) => Boolean(session.transcript?.wanted.has(row.offset));

/** @param {Json[]} all @param {typeof plain | typeof Markdown} text @param {Props} props */
const blocks = (all, text, props) =>
  all.map((block) =>
    block.leftOut ? h(LeftOut, { ...props, what: block.type === "image" ? "image" : "attachment", bytes: block.leftOut }) : h(Block, { block, text, isWhole: props.sought !== undefined }),
  );

/** @param {Item} item @returns {string} */
export const streamedText = ({ data }) => data?.streamed ?? data?.blocks?.map((/** @type {Json} */ { text }) => text ?? "").join("") ?? "";

/** The data of a row's parts, as one item's. @param {Row} row @returns {Json} */
function dataOf({ parts: [first, ...rest] }) {
  /** @type {(data: Json, part: Item) => Json} */
  const join = (data, { type, data: more }) => {
    if (type === "tool") return { ...merged(data, more), streamed: (data.streamed ?? "") + (more.streamed ?? "") };
    if (type === "cleared") return { ...data, isDropped: true };
    if (!more?.blocks) return data;
    const [last, next] = [data.blocks.at(-1), more.blocks[0]];
    const seam = last?.type === "text" && next?.type === "text" ? [{ type: "text", text: last.text + next.text }] : [last, next].filter(Boolean);
    return { ...data, blocks: [...data.blocks.slice(0, -1), ...seam, ...more.blocks.slice(1)] };
  };
  return rest.reduce(join, first.data);
}

/** @param {Json} data */
function decision({ allowed, actor, withdrawn, choice, title }) {
  const detail = [title, choice].filter(Boolean).join(" · ");
  const words = h("span", null, h("b", null, verdictOf(allowed, actor, withdrawn)), detail && [": ", h(Exact, { text: detail })]);
  return h("p", { class: "decision" }, h(Icon, { name: allowed ? "check" : "cross" }), words);
}

/** @param {string} words */
const note = (words) => h("p", { class: "note" }, words);
/** @param {string} words */
const failure = (words) => h("p", { class: "failure" }, h(Icon, { name: "alert" }), h("span", null, withoutEscapes(words)));

/** @param {Json} end */
function ending({ outcome, stopReason, reason, error, details, willResume, isDropped, notRun, closedBy }) {
  if (notRun === "it was cancelled") return note(`Not run: ${notRun}.`);
  if (notRun) return failure(`Not run: ${notRun}.`);
  if (willResume) return note(isDropped ? "Interrupted, and not resumed" : "Interrupted, and to be resumed");
  if (outcome === "cancelled") return note(STOPS[reason] ?? STOPS.requested);
  if (outcome === "completed") return note(Object.hasOwn(STOPS, stopReason) ? STOPS[stopReason] : `Stopped: ${stopReason}`);
  if (outcome === "orphaned") return closedBy ? note(`Cut short by the ${closedBy}`) : failure("The turn was cut off: its host stopped.");
  return h("div", { class: "detail" }, failure(`The turn failed: ${error ?? outcome}`), details && h(Output, { text: details, isWhole: true }));
}

/** @param {Json} data @param {Props} props */
function compaction({ status, summary, error }, props) {
  if (status === "failed" && error) return failure(`The context could not be compacted: ${error}`);
  const isOver = ["failed", "cancelled", "unfinished"].includes(status);
  const words = `The context ${status === "completed" ? "was" : isOver ? "was not" : "is being"} compacted`;
  return summary.length ? h(Fold, { kind: "thought", summary: h("span", null, words), opens: props.sought !== undefined }, blocks(summary, Markdown, props)) : note(words);
}

/** @param {Props} props */
function Body(props) {
  const { row, session, sought } = props;
  const [{ type, ts, turnId }, data, isFound] = [row.parts[0], dataOf(row), sought !== undefined];
  const bytes = row.parts.reduce((sum, { leftOut = 0, isFilled }) => sum + (isFilled ? 0 : leftOut), 0);
  switch (type) {
    case "user": {
      const time = new Date(ts).toLocaleTimeString([], { timeStyle: "short" });
      const fork = { class: "round", "aria-label": "Fork after this turn", title: "Fork after this turn", onClick: () => attempt(() => session.fork(turnId)) };
      const byline = h("div", { class: "byline" }, h("small", null, data.actor && `${nameOf(data.actor)} · `, time), !share && turnId && h("button", fork, h(Icon, { name: "fork" })));
      return h("div", { class: "prompt" }, h("div", { class: "bubble" }, blocks(data.blocks, plain, props)), byline);
    }
    case "agent":
      return h("div", { class: "answer" }, blocks(data.blocks, Markdown, props));
    case "thought":
      return h(Fold, { kind: "thought", summary: h("span", null, "Thinking"), opens: isFound }, blocks(data.blocks, Markdown, props));
    case "tool": {
      const summary = [h(Status, { status: data.status }), h(Exact, { text: data.title ?? "Tool call" })];
      const detail = bytes ? h("div", { class: "detail" }, h(LeftOut, { ...props, what: "output", bytes })) : h(ToolDetail, { call: data, sought });
      const onToggle = (/** @type {boolean} */ isOpen) => {
        session.want(row, isOpen);
        changed();
      };
      return h(Fold, { kind: "tool", summary, opens: isFound || (data.status === "failed" && !bytes), onToggle }, detail);
    }
    case "plan": {
      const step = (/** @type {Json} */ { status, content }) => h("li", null, h(Status, { status }), String(content));
      const label = h("p", { class: "label" }, data.isRemoved ? "Plan, withdrawn" : "Plan");
      return h("div", { class: "plan" }, label, data.content && h(Markdown, { text: data.content }), h("ul", null, data.entries.map(step)));
    }
    case "decision":
      return h(Fragment, null, decision(data), isFound && data.call && h(ToolDetail, { call: data.call, sought }));
    case "compaction":
      return compaction(data, props);
    case "ending":
      return ending(data);
    case "notice":
      return note(data);
    case "forked":
      return h("p", { class: "note" }, h(share || !data ? "span" : "a", { href: `#/s/${data?.parent}` }, "Forked here from another session"));
    case "imported":
      return note("All above was imported from a file");
    case "redacted":
      return note("Secrets were redacted from the above");
    case "lost":
      return failure("Records were lost here, to damage on the disk.");
  }
}

/** @extends {Component<Props>} */
export class RowView extends Component {
  #drawn = "";
  #hasAsked = false;

  /** @param {Props} props */
  #stateOf(props) {
    return JSON.stringify([props.row.version, props.row.parts.length, props.sought, isWanted(props) && [props.session.isAttached]]);
  }

  /** @param {Props} next */
  shouldComponentUpdate(next) {
    return this.#stateOf(next) !== this.#drawn;
  }

  render() {
    const { row, session, sought } = this.props;
    const [{ type, data }] = row.parts;
    if (sought !== undefined && !this.#hasAsked) session.want(row);
    this.#hasAsked ||= sought !== undefined;
    this.#drawn = this.#stateOf(this.props);
    // An open question has a card of its own.
    if (type === "decision" && data.allowed === undefined) return null;
    return h("div", { class: sought === undefined ? "item" : "item found", "data-offset": row.offset }, h(Guard, { data }, h(Body, this.props)));
  }
}
