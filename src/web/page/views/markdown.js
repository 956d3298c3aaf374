// Markdown and content blocks. The parser only makes tokens: no HTML string is ever built or parsed.

import { lexer } from "../vendor/marked/marked.esm.js";
import { Component, Fragment, h } from "../vendor/preact/preact.mjs";
import { CodeBlock } from "./code.js";
import { Output, withoutEscapes } from "./text.js";

/** @import {ComponentChildren} from "../vendor/preact/preact.mjs" */
/** @import {Json} from "../link.js" */

/** A message is parsed in sections of about this length, so that a chunk costs no more however long the message is. */
const SECTION = 4 * 1024;
/** Prose that goes on for longer with no blank line is shown plain, which bounds the parser's time. */
const LONGEST = 128 * 1024;
const FENCE = /^\s*(?:(?:[-*+]|\d+[.)]) +)?(`{3,}(?!.*`)|~{3,})(.*)/s;
const DEFINITION = /^ {0,3}\[[^\]\n]+\]: *\S+.*/;
const MOST_ENTITIES = 4_096;

/** @type {Map<string, string>} */
const entities = new Map();

/** The browser's parser knows every name. It is given one entity, which can hold no markup. @param {string} text */
export const withEntities = (text) =>
  text.replace(/&(#\d{1,7}|#x[\da-f]{1,6}|[a-z][a-z\d]{1,31});/gi, (entity) => {
    if (!entities.has(entity) && entities.size < MOST_ENTITIES) {
      const parsed = String(new DOMParser().parseFromString(`.${entity}`, "text/html").body.textContent).slice(1);
      entities.set(entity, parsed.length > 1 && parsed.endsWith(";") ? entity : parsed);
    }
    return entities.get(entity) ?? entity;
  });

/** @param {string} href @param {ComponentChildren} label */
const linkTo = (href, label) =>
  /^(https?:\/\/|mailto:)/i.test(href) ? h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label) : label;

/** @param {Json[]} tokens @returns {ComponentChildren[]} */
const drawAll = (tokens) => tokens.map(draw);

/** @param {Json} token */
function table({ header, rows }) {
  const row = (/** @type {Json[]} */ cells, /** @type {"th" | "td"} */ tag) =>
    h("tr", null, cells.map((cell) => h(tag, { class: cell.align }, drawAll(cell.tokens))));
  const body = h("tbody", null, rows.map((/** @type {Json[]} */ cells) => row(cells, "td")));
  return h("div", { class: "wide", tabIndex: 0 }, h("table", null, h("thead", null, row(header, "th")), body));
}

/** @param {Json} token @returns {ComponentChildren} */
function draw(token) {
  switch (token.type) {
    case "space":
    case "def":
      return null;
    case "paragraph":
      return h("p", null, drawAll(token.tokens));
    case "heading":
      return h("h2", { class: `depth-${token.depth}` }, drawAll(token.tokens));
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return h(token.type, null, drawAll(token.tokens));
    case "hr":
    case "br":
      return h(token.type, null);
    case "code":
      return h(CodeBlock, { text: token.text, name: token.lang?.split(/[\s,:{]/)[0] ?? "" });
    case "codespan":
      return h("code", null, token.text);
    case "list":
      return token.ordered ? h("ol", { start: token.start }, drawAll(token.items)) : h("ul", null, drawAll(token.items));
    case "list_item":
      return h("li", null, drawAll(token.tokens));
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "table":
      return table(token);
    case "link":
      return linkTo(withEntities(token.href), drawAll(token.tokens));
    case "image":
      // Loading it would tell its server that the page was read, and whatever the address holds.
      return linkTo(token.href, `[image: ${token.text || token.href}]`);
    case "text":
      return token.tokens ? drawAll(token.tokens) : withEntities(token.raw);
    case "escape":
      return token.text;
    default:
      return h("span", { class: "verbatim" }, token.raw);
  }
}

/** Cuts only where a new block begins, and by what came before, so the cuts are the same however the text arrived. @param {string} text */
function sectionsOf(text) {
  const sections = [{ text: "", prose: 0 }];
  let [fence, isAfterBlank, definitions] = ["", false, ""];
  for (const line of text.split(/(?<=\n)/)) {
    let section = sections[sections.length - 1];
    // In a list, a cut would end the list. That is the lesser harm only when it is very long.
    const mayCut = /^([-*+]|\d+[.)])\s/.test(line) ? section.prose > LONGEST / 2 : isAfterBlank && section.text.length > SECTION;
    if (!fence && mayCut && /^\S/.test(line)) sections.push((section = { text: "", prose: 0 }));
    const [, marks, rest] = FENCE.exec(line) ?? [];
    if (fence) {
      if (marks?.startsWith(fence) && !rest.trim()) fence = "";
    } else {
      fence = marks ?? "";
      section.prose += line.length;
      if (DEFINITION.test(line) && definitions.length < SECTION) definitions += `${line}\n\n`;
    }
    section.text += line;
    isAfterBlank = !line.trim();
  }
  return sections.map(({ text, prose }) => ({ text, definitions, isPlain: prose > LONGEST }));
}

/** @extends {Component<{text: string, definitions: string, isPlain: boolean}>} */
class Section extends Component {
  /** @param {{text: string, definitions: string}} next */
  shouldComponentUpdate(next) {
    return next.text !== this.props.text || next.definitions !== this.props.definitions;
  }

  render() {
    const { text, definitions, isPlain } = this.props;
    return isPlain ? h("p", { class: "verbatim" }, text) : drawAll(lexer(definitions + text, { gfm: true, breaks: true }));
  }
}

/** @param {{text: string}} props */
export const Markdown = ({ text }) => h("div", { class: "markdown" }, sectionsOf(withoutEscapes(text)).map((section) => h(Section, section)));

/** @param {{block: Json, text: (props: {text: string}) => ComponentChildren, isWhole?: boolean}} props */
export function Block({ block, text, isWhole }) {
  if (block.type === "text") return text({ text: block.text });
  if (block.type === "image" && /^image\/(png|jpeg|gif|webp)$/.test(block.mimeType)) {
    return h("img", { src: `data:${block.mimeType};base64,${block.data}`, alt: "An image in the session" });
  }
  const name = block.title ?? block.name ?? block.uri ?? block.resource?.uri ?? block.mimeType ?? block.type;
  const chip = h("p", { class: "chip" }, linkTo(String(block.uri), String(name)));
  return h(Fragment, null, chip, block.resource?.text && h(Output, { text: block.resource.text, isWhole }));
}
