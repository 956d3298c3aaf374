// The search box. While it holds text, its matches stand in for what is below it. Both outlast a visit to a session.

import { Lost } from "../link.js";
import { addressOf } from "../route.js";
import { changed, link, reasonOf, report } from "../state.js";
import { tab } from "../storage.js";
import { Fragment, h } from "../vendor/preact/preact.mjs";
import { withoutMarks } from "./found.js";
import { withEntities } from "./markdown.js";
import { Empty, Icon, Loading, projectOf, titleOf } from "./parts.js";
import { withoutEscapes } from "./text.js";

/** @import {ComponentChildren} from "../vendor/preact/preact.mjs" */
/** @import {Info} from "../session.js" */
/** @typedef {{sessionId: string, offset: number, ts: number, source: string, line: string[]}} Match */
/** @typedef {{matches?: Match[], sessions?: Record<string, Info & {more: number, isCut?: boolean}>, isCut?: boolean, failure?: string}} Found */

const TYPING_PAUSE_MS = 250;
/** A phone has room for little before the match. */
const LEAD = 60;

/** @type {string} */
let text = tab.get("search") ?? "";
/** Null until it has been asked for. @type {Found | null} */
let found = null;
let timer = 0;

/** @param {string} typed */
function type(typed) {
  [text, found] = [typed, {}];
  tab.set("search", text || null);
  clearTimeout(timer);
  timer = setTimeout(run, TYPING_PAUSE_MS);
  changed();
}

async function run() {
  if (!text.trim()) return;
  const pending = (found = {});
  const result = await link.request("_rejoin/search", { text: text.trim() }).catch((error) => (error instanceof Lost ? null : { failure: reasonOf(error) }));
  if (found === pending) found = result;
  changed();
}

/** @param {Required<Found>} shown @param {string} sessionId */
async function showAllIn(shown, sessionId) {
  const { matches, isCut } = await link.request("_rejoin/search", { text: text.trim(), sessionId });
  const at = shown.matches.findIndex((match) => match.sessionId === sessionId);
  shown.matches = shown.matches.filter((match) => match.sessionId !== sessionId).toSpliced(at, 0, ...matches);
  Object.assign(shown.sessions[sessionId], { more: 0, isCut });
  changed();
}

/** @param {Match} match @param {Info} info */
function hit({ sessionId, offset, ts, source, line }, info) {
  const isMarkdown = source === "answer" || source === "thought";
  const [before, match, after] = line.map(withoutEscapes).map((part) => (isMarkdown ? withEntities(withoutMarks(part)) || part.replace(/[*_`]/g, "") : part));
  const lead = before.length > LEAD ? `…${[...before].slice(-LEAD).join("")}` : before;
  const excerpt = h("span", { class: "line" }, isMarkdown ? lead.replace(/^(#+|>|-) /, "") : lead, h("mark", null, match || line[1]), after);
  const date = new Date(ts).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const place = h("small", null, [projectOf(info.cwd), date, info.isArchived && "archived"].filter(Boolean).join(" · "));
  const href = addressOf(sessionId, { offset, text: text.trim() });
  return h("li", null, h("a", { href, "aria-current": href === location.hash ? "page" : undefined }, h("span", { class: "titles" }, h("b", null, titleOf(info)), place, excerpt)));
}

function Matches() {
  if (!found && link.isLive) run();
  if (found?.failure) return h(Empty, { icon: "alert", title: "The search failed" }, found.failure);
  if (!found?.matches) return h(Loading, { label: link.isLive ? "Searching" : "Waiting for the server" });
  const shown = /** @type {Required<Found>} */ (found);
  if (!shown.matches.length) return h(Empty, { icon: "search", title: "Nothing matches" }, "Prompts, answers, thoughts, tool calls and titles were searched.");
  const rows = shown.matches.map((match, index) => {
    const [info, isLast] = [shown.sessions[match.sessionId], shown.matches[index + 1]?.sessionId !== match.sessionId];
    const more = h("button", { class: "plain", onClick: () => showAllIn(shown, match.sessionId).catch(report) }, `${info.more} more in this session`);
    const cut = h("p", { class: "aside" }, "This session has more. Add words to narrow it.");
    return h(Fragment, { key: `${match.sessionId} ${index}` }, hit(match, info), isLast && (info.more > 0 || info.isCut) && h("li", null, info.isCut ? cut : more));
  });
  return h(Fragment, null, h("ul", { class: "list" }, rows), shown.isCut && h("p", { class: "aside" }, "Older sessions have more. Add words to narrow it."));
}

/** @param {{children?: ComponentChildren}} props */
export function Search({ children }) {
  const onInput = (/** @type {Event} */ event) => type(/** @type {HTMLInputElement} */ (event.currentTarget).value);
  const input = h("input", { type: "search", placeholder: "Search all sessions", "aria-label": "Search all sessions", "aria-keyshortcuts": "Control+K Meta+K /", value: text, onInput });
  return h(Fragment, null, h("div", { class: "search", role: "search" }, h(Icon, { name: "search" }), input), text.trim() ? h(Matches, null) : children);
}
