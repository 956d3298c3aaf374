// What a tool call does and what came of it: its input, diffs and output.

import { Component, Fragment, h } from "../vendor/preact/preact.mjs";
import { Coloured, Copy, languageOf } from "./code.js";
import { countOf } from "./found.js";
import { Block } from "./markdown.js";
import { Exact, Output, spelledOut } from "./text.js";

/** @import {ComponentChildren} from "../vendor/preact/preact.mjs" */
/** @import {Json} from "../link.js" */

const DIFF_TIMEOUT_MS = 300;
/** @type {Record<string, string>} */
const LINE_KINDS = { "+": "added", "-": "removed", "@": "gap" };

/** @param {unknown} value */
const textOf = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

/** The fields in which agents put what a command printed. The first two have all of it. */
const PRINTED = ["formatted_output", "aggregated_output", "output", "stdout", "stderr", "error", "content", "result", "text"];

/** Text as text, and not as JSON's one escaped line. @param {Json} raw @param {(props: {text: string}) => ComponentChildren} text @returns {ComponentChildren} */
function rawOutput(raw, text, depth = 0) {
  if (raw === null || raw === "") return null;
  if (typeof raw !== "object" || depth > 3) return text({ text: textOf(raw) });
  if (Array.isArray(raw)) return raw.every((block) => block?.type) ? raw.map((block) => rawOutput(block, text, depth + 1)) : text({ text: textOf(raw) });
  if (raw.type === "image" || (raw.type === "text" && typeof raw.text === "string")) return h(Block, { block: raw, text });
  const printed = PRINTED.filter((name) => raw[name]);
  const shown = PRINTED.indexOf(printed[0]) < 2 ? printed.slice(0, 1) : printed;
  const others = Object.entries(raw).filter(([name, value]) => !PRINTED.includes(name) && value !== null && value !== "");
  return [shown.map((name) => rawOutput(raw[name], text, depth + 1)), fields(others)];
}

/** @param {[string, unknown][]} entries */
function fields(entries) {
  const field = (/** @type {[string, unknown]} */ [name, value]) => h("div", null, h("dt", null, h(Exact, { text: name })), h("dd", null, h(Exact, { text: textOf(value) })));
  return entries.length > 0 && h("dl", { class: "fields" }, entries.map(field));
}

/** Line ends that are all of one kind are named once. Mixed ones are spelled out where they are. @param {string[]} texts Before and after. */
function withoutLineEnds(texts) {
  const kinds = texts.map((text) => [/\r\n/.test(text) && "CRLF", /(?<!\r)\n/.test(text) && "LF"].filter(Boolean));
  if (kinds.some((own) => own.length > 1) || !kinds.flat().includes("CRLF")) return { texts, remark: "" };
  const remark = new Set(kinds.flat()).size > 1 ? ` (line ends change from ${kinds[0]} to ${kinds[1]})` : " (CRLF)";
  return { texts: texts.map((text) => text.replaceAll("\r\n", "\n")), remark };
}

/** @param {string} before @param {string} after @returns {string[]} */
function diffLines(before, after) {
  const patch = Diff.structuredPatch("", "", before, after, "", "", { context: 3, timeout: DIFF_TIMEOUT_MS });
  const marked = (/** @type {string} */ sign, /** @type {string} */ text) => text.split("\n").map((line) => sign + line);
  if (!patch) return [...marked("-", before), ...marked("+", after)];
  return patch.hunks.flatMap((hunk) => [`@ line ${hunk.newStart}`, ...hunk.lines.filter((line) => line[0] !== "\\")]);
}

/** @extends {Component<{diff: Json, isQuestion?: boolean}>} */
class Change extends Component {
  /** @param {{diff: Json}} next */
  shouldComponentUpdate(next) {
    return ["path", "oldText", "newText"].some((name) => next.diff[name] !== this.props.diff[name]);
  }

  render() {
    const { diff: { path, oldText, newText }, isQuestion } = this.props;
    const { texts, remark } = withoutLineEnds([oldText ?? "", newText ?? ""]);
    // Neighbouring lines of one kind share an element, so a new file of any length is one.
    /** @type {string[][]} */
    const runs = [];
    for (const line of diffLines(texts[0], texts[1])) {
      if (runs.at(-1)?.[0][0] === line[0]) runs.at(-1)?.push(line);
      else runs.push([line]);
    }
    const draw = (/** @type {string[]} */ run) => {
      const sign = run[0][0];
      const leaf = (/** @type {string} */ text) => spelledOut(text.replaceAll("\n", `\n${sign}`));
      const code = h(Coloured, { text: run.map((line) => line.slice(1)).join("\n"), language: sign === "@" ? undefined : languageOf(String(path)), leaf });
      return h("span", { class: `lines ${LINE_KINDS[sign] ?? ""}` }, h("span", { class: "exact" }, sign, code));
    };
    const name = h("span", null, h(Exact, { text: path }), typeof oldText !== "string" && " (new file)", remark);
    const caption = h("figcaption", { class: "caption" }, name, !isQuestion && h(Copy, { text: newText ?? "" }));
    return h("figure", { class: "diff" }, caption, h("pre", { tabIndex: isQuestion ? undefined : 0 }, runs.map(draw)));
  }
}

/** Every field, but those that a diff shows already. @param {{input: Json, diffs: Json[]}} props */
function Input({ input, diffs }) {
  if (typeof input !== "object" || Array.isArray(input)) return h("pre", { class: "code" }, h(Exact, { text: textOf(input) }));
  const { command, ...others } = input;
  const isShown = (/** @type {unknown} */ value) => diffs.some((diff) => [diff.path, diff.oldText, diff.newText].includes(value));
  return h(
    Fragment,
    null,
    command !== undefined && h("pre", { class: "code command" }, h(Exact, { text: typeof command === "string" ? command : JSON.stringify(command) })),
    fields(Object.entries(others).filter(([, value]) => !isShown(value))),
  );
}

/** Agents put output in a fence, for editors that draw it as Markdown. @param {{text: string, path: unknown, isWhole: boolean}} props */
function Printed({ text, path, isWhole }) {
  const [, fence, name, inner] = /^(`{3,})([\w+#-]*)\r?\n(.*?)\r?\n\1\n?$/s.exec(text) ?? [];
  if (!fence || inner.includes(`\n${fence}`)) return h(Output, { text, isWhole });
  const language = languageOf(name || String(path ?? ""));
  return h(Output, { text: inner, isWhole, draw: (shown) => h(Coloured, { text: shown, language }) });
}

/** Nothing in a question is folded or left out. @param {{call: Json, isQuestion?: boolean, sought?: string}} props */
export function ToolDetail({ call, isQuestion, sought }) {
  const isWhole = sought !== undefined;
  /** @type {Json[]} */
  const content = call.content ?? [];
  const text = (/** @type {{text: string}} */ props) => (isQuestion ? h("pre", { class: "code" }, h(Exact, props)) : h(Printed, { ...props, path: call.locations?.[0]?.path, isWhole }));
  const part = (/** @type {Json} */ entry) => {
    if (entry.type === "diff") return h(Change, { diff: entry, isQuestion });
    if (entry.type === "content") return h(Block, { block: entry.content, text, isWhole });
    if (entry.type !== "terminal") return text({ text: textOf(entry) });
    return !call.streamed && !call.rawOutput && h("p", { class: "chip" }, "The output is in the editor's terminal");
  };
  const tells = (/** @type {Json} */ { type, content }) => (type === "diff" ? call.status !== "failed" : type === "content" && content?.text?.trim() !== "");
  // A search also looks at what is usually left out as a copy.
  const isOnlyInRest = Boolean(sought) && !countOf(String(sought), JSON.stringify([call.title, call.rawInput, content, call.streamed]));
  const paths = (call.rawInput || content.length) && !isOnlyInRest ? [] : (call.locations ?? []);
  return h(
    "div",
    { class: "detail" },
    call.rawInput !== undefined && h(Input, { input: call.rawInput, diffs: content.filter((entry) => entry.type === "diff") }),
    paths.map((/** @type {Json} */ { path }) => h("p", { class: "chip" }, h(Exact, { text: path }))),
    content.map(part),
    call.streamed && text({ text: call.streamed }),
    call.rawOutput !== undefined && (isOnlyInRest || (!call.streamed && !content.some(tells))) && rawOutput(call.rawOutput, text),
  );
}
