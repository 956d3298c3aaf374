// Code, coloured by its language. Prism is loaded when it is first needed, and only makes tokens.

import { report } from "../state.js";
import { Component, h } from "../vendor/preact/preact.mjs";
import { Icon } from "./parts.js";

/** @import {ComponentChildren} from "../vendor/preact/preact.mjs" */
/** @import {Json} from "../link.js" */

/** Each grammar's other names and file endings, and the grammars that it builds on. @type {Record<string, [string, string]>} */
const LANGUAGES = {
  bash: ["sh shell zsh", ""],
  c: ["h", "clike"],
  cpp: ["c++ cc cxx hpp", "clike c"],
  csharp: ["cs c#", "clike"],
  css: ["", ""],
  diff: ["patch", ""],
  docker: ["dockerfile containerfile", ""],
  go: ["golang", "clike"],
  java: ["", "clike"],
  javascript: ["js mjs cjs", "clike"],
  json: ["jsonc jsonl", ""],
  jsx: ["", "markup clike javascript"],
  kotlin: ["kt kts", "clike"],
  markup: ["html xml svg vue", ""],
  python: ["py pyi", ""],
  ruby: ["rb", "clike"],
  rust: ["rs", ""],
  sql: ["", ""],
  swift: ["", ""],
  toml: ["", ""],
  tsx: ["", "markup clike javascript jsx typescript"],
  typescript: ["ts mts", "clike javascript"],
  yaml: ["yml", ""],
};
/** A grammar's patterns can take very long on more than this, or on minified code. */
const LONGEST = 64 * 1024;
const LONGEST_LINE = 1_000;
const COPIED_MS = 2_000;

const global = /** @type {Json} */ (window);
global.Prism = { manual: true, disableWorkerMessageHandler: true };
/** @type {Map<string, Promise<unknown>>} */
const scripts = new Map();
/** @type {Set<string>} */
const ready = new Set();

/** @param {string} name A fence's first word, or a path. */
export function languageOf(name) {
  const word = name.toLowerCase().split(/[./]/).at(-1) ?? "";
  return Object.keys(LANGUAGES).find((own) => word && (own === word || LANGUAGES[own][0].split(" ").includes(word)));
}

/** @param {string} name */
function script(name) {
  const load = () => new Promise((onload, onerror) => document.head.append(Object.assign(document.createElement("script"), { src: `vendor/prismjs/prism-${name}.min.js`, onload, onerror })));
  if (!scripts.has(name)) scripts.set(name, load());
  return scripts.get(name);
}

/** @param {string} language */
async function load(language) {
  for (const name of ["core", ...LANGUAGES[language][1].split(" ").filter(Boolean), language]) {
    try {
      await script(name);
    } catch {
      // The code stays plain, and the next block tries again.
      return void scripts.delete(name);
    }
  }
  ready.add(language);
}

/** @extends {Component<{text: string, language?: string, leaf?: (text: string) => ComponentChildren}>} */
export class Coloured extends Component {
  /** @type {string | undefined} */
  #asked;

  /** @param {{text: string, language?: string}} next */
  shouldComponentUpdate(next) {
    return next.text !== this.props.text || next.language !== this.props.language;
  }

  render() {
    const { text, language, leaf = (own) => own } = this.props;
    if (!language || text.length > LONGEST || text.split("\n").some((line) => line.length > LONGEST_LINE)) return leaf(text);
    if (!ready.has(language)) {
      if (this.#asked !== language) load(language).then(() => this.forceUpdate());
      this.#asked = language;
      return leaf(text);
    }
    /** @param {Json} token @returns {ComponentChildren} */
    const draw = (token) => {
      if (typeof token === "string") return leaf(token);
      return Array.isArray(token) ? token.map(draw) : h("span", { "data-token": [token.type, token.alias ?? []].flat().join(" ") }, draw(token.content));
    };
    return draw(global.Prism.tokenize(text, global.Prism.languages[language]));
  }
}

/** @extends {Component<{text: string}, {isCopied?: boolean}>} */
export class Copy extends Component {
  async #copy() {
    try {
      await navigator.clipboard.writeText(this.props.text);
    } catch {
      return report("The browser did not allow copying.");
    }
    this.setState({ isCopied: true });
    setTimeout(() => this.setState({ isCopied: false }), COPIED_MS);
  }

  render() {
    const [label, name] = this.state.isCopied ? ["Copied", /** @type {const} */ ("check")] : ["Copy", /** @type {const} */ ("copy")];
    return h("button", { class: "round copy", "aria-label": label, title: label, onClick: () => this.#copy() }, h(Icon, { name }));
  }
}

/** @param {{text: string, name: string}} props */
export const CodeBlock = ({ text, name }) =>
  h(
    "div",
    { class: "listing" },
    h("div", { class: "caption", "data-language": name }, h(Copy, { text })),
    h("pre", { class: "code", tabIndex: 0 }, h(Coloured, { text, language: languageOf(name) })),
  );
