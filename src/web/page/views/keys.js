// Keyboard shortcuts, and the dialog that lists them. None of them answers a question.

import { screen } from "../state.js";
import { h } from "../vendor/preact/preact.mjs";
import { isUsable, usable } from "./focus.js";
import { Icon } from "./parts.js";

const SHORTCUTS = [
  ["Ctrl K, ⌘ K or /", "Search"],
  ["↓ ↑", "Move through matches and sessions"],
  ["Esc", "Go back from search, or leave the prompt"],
  ["Alt ↓, Alt ↑", "Open the next or the previous session"],
  ["p", "Write a prompt"],
  ["Ctrl Enter, ⌘ Enter", "Steer the running turn with it"],
  ["i", "Open the inbox"],
  ["?", "Show these shortcuts"],
];
const SEARCH = "[type=search]";

/** Where the focus was before the search took it. @type {Element | null} */
let before = null;

export const showShortcuts = () => /** @type {HTMLDialogElement | null} */ (document.querySelector("dialog.shortcuts"))?.showModal();

export function Shortcuts() {
  const close = h("form", { method: "dialog" }, h("button", { class: "round", "aria-label": "Close" }, h(Icon, { name: "cross" })));
  const rows = SHORTCUTS.map(([keys, words]) => h("div", null, h("dt", null, words), h("dd", null, h("kbd", null, keys))));
  return h("dialog", { class: "shortcuts", "aria-label": "Keyboard shortcuts" }, h("div", { class: "heading" }, h("h2", null, "Keyboard shortcuts"), close), h("dl", null, rows));
}

function toSearch() {
  if (!document.activeElement?.matches(SEARCH)) before = document.activeElement;
  const focus = () => {
    const [input] = /** @type {HTMLInputElement[]} */ (usable(SEARCH));
    input?.focus();
    input?.select();
  };
  if (usable(SEARCH).length) return focus();
  // A narrow screen has no sidebar.
  const drawAndFocus = () => {
    screen.draw();
    focus();
  };
  addEventListener("hashchange", drawAndFocus, { once: true });
  location.hash = "#/";
}

/** @param {number} step */
function openNeighbour(step) {
  const links = [...document.querySelectorAll(".sessions .list a")];
  const at = links.findIndex((link) => link.getAttribute("href") === location.hash);
  const from = at < 0 ? links.findIndex((link) => link.hasAttribute("aria-current")) : at;
  const next = /** @type {HTMLElement | undefined} */ (links[from < 0 ? 0 : from + step]);
  next?.scrollIntoView({ block: "nearest" });
  next?.click();
}

/** @param {KeyboardEvent} event @returns {(() => void) | undefined} */
function actionOf({ key, target, ctrlKey, metaKey, altKey, shiftKey }) {
  const element = /** @type {HTMLElement} */ (target);
  const step = { ArrowDown: 1, ArrowUp: -1 }[key];
  if (ctrlKey || metaKey) return key === "k" && !altKey && !shiftKey ? toSearch : undefined;
  if (altKey) return step && !element.matches("select") ? () => openNeighbour(step) : undefined;
  if (step && element.matches(`${SEARCH}, .sessions .list :is(a, button)`)) {
    const stops = usable(`${SEARCH}, .sessions .list :is(a, button)`);
    return () => stops[stops.indexOf(element) + step]?.focus();
  }
  if (key === "Escape" && element.closest(".sessions") && before !== document.body && isUsable(before)) return () => /** @type {HTMLElement} */ (before).focus();
  if (key === "Escape" && element.matches(".composer textarea")) return () => usable("main .scroller")[0]?.focus();
  if (element.matches("input, textarea, select")) return undefined;
  return { "/": toSearch, p: () => usable(".composer textarea")[0]?.focus(), i: () => void (location.hash = "#/"), "?": showShortcuts }[key];
}

addEventListener("keydown", (event) => {
  // A guest's page has one session, and no shortcuts.
  const isOn = document.querySelector("dialog.shortcuts") && !document.querySelector("dialog[open]") && !event.isComposing;
  const action = isOn && event.target instanceof HTMLElement && actionOf(event);
  if (!action) return;
  event.preventDefault();
  action();
});
