// A session's text, as text.

import { Component, Fragment, h } from "../vendor/preact/preact.mjs";

/** @import {ComponentChildren} from "../vendor/preact/preact.mjs" */

/** What has no glyph, reorders its neighbours, or passes for a space. */
const HIDDEN = /((?![\n\t ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/u;
/* eslint-disable no-control-regex -- these are a terminal's codes */
/** A control sequence, a string such as a title or a link's address, a short escape, or the bell. One that has not all come counts. */
const ESCAPES = /\x1b\[[0-?]*[ -/]*(?:[@-~]|$)|\x1b[\]P_^][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\x1b[ -/]*[0-~]?|\x07/g;
const MOVES = /(\r|\n|\x08|\x1b\[\d*[AFG])/;
const CONTROLS = /[\r\x07\x08\x1b]/;
/* eslint-enable no-control-regex */
const FOLD = 16 * 1024;

/** @param {string} text */
export const withoutEscapes = (text) => text.replace(ESCAPES, "");

/** What a terminal would be left showing: a line that is drawn again replaces what it had. @param {string} text */
function asOnScreen(text) {
  if (!CONTROLS.test(text)) return text;
  const lines = [""];
  let [row, isAtStart] = [0, false];
  for (const [index, part] of text.split(MOVES).entries()) {
    if (index % 2 === 0) {
      const added = withoutEscapes(part);
      if (added) [lines[row], isAtStart] = [isAtStart ? added : lines[row] + added, false];
    } else if (part === "\b") {
      lines[row] = lines[row].slice(0, -1);
    } else {
      if (part === "\n") lines[(row += 1)] ??= "";
      if (/[AF]$/.test(part)) row = Math.max(0, row - (parseInt(part.slice(2)) || 1));
      isAtStart = true;
    }
  }
  return lines.join("\n");
}

/** @param {string} character */
const codeOf = (character) => `U+${(character.codePointAt(0) ?? 0).toString(16).toUpperCase().padStart(4, "0")}`;

/** @param {string} text */
export const spelledOut = (text) => text.split(HIDDEN).map((part, index) => (index % 2 ? h("mark", { class: "hidden" }, codeOf(part)) : part));

/** Every character that the text has, in the order that a program will read them. @param {{text: unknown}} props */
export const Exact = ({ text }) => h("span", { class: "exact" }, spelledOut(String(text)));

/** @param {number} bytes */
export const sizeOf = (bytes) => (bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} KB` : `${(bytes / 1e6).toFixed(1)} MB`);

/** @extends {Component<{text: string, isWhole?: boolean, draw?: (text: string) => ComponentChildren}, {isWhole?: boolean}>} */
export class Output extends Component {
  render() {
    const [text, draw = String] = [asOnScreen(this.props.text), this.props.draw];
    const isCut = text.length > FOLD && !this.state.isWhole && !this.props.isWhole;
    const label = `Show all ${text.length.toLocaleString()} characters`;
    return h(
      Fragment,
      null,
      h("pre", { class: "code", tabIndex: 0 }, draw(isCut ? text.slice(0, FOLD) : text)),
      isCut && h("button", { class: "plain unfolds", onClick: () => this.setState({ isWhole: true }) }, label),
    );
  }
}
