// Keeps a question's buttons where they are on the screen, whatever comes or goes around them.

import { questions } from "../questions.js";
import { changed } from "../state.js";
import { Component, createRef, h } from "../vendor/preact/preact.mjs";

/** @import {ComponentChildren, RefObject} from "../vendor/preact/preact.mjs" */
/** @typedef {{element: Element, top: number}[]} Anchors */

/** A card that has ended stays this long, and until the screen has been left alone for as long. */
const LINGER_MS = 2_000;
/** A card whose command has yet to come will grow, and so is nothing to hold on to. */
export const BUTTONS = ".question:not([aria-busy=true]) .actions";

let touchedAt = 0;

/** @param {Element} element */
function isOnScreen(element) {
  const [rect, view] = [element.getBoundingClientRect(), element.closest(".scroller")?.getBoundingClientRect()];
  return Boolean(view && rect.bottom > view.top && rect.top < view.bottom);
}

/** Several, since any one of them may be gone after the next drawing. @param {Element} box @param {string} selector @returns {Anchors} */
export const anchorsIn = (box, selector) =>
  [...box.querySelectorAll(selector)].filter(isOnScreen).map((element) => ({ element, top: element.getBoundingClientRect().top }));

/** Scrolls the first that is still there back to its place. @param {Element} box @param {Anchors} anchors @returns {boolean} Whether one was. */
export function restore(box, anchors) {
  const anchor = anchors.find(({ element }) => element.isConnected);
  const column = /** @type {HTMLElement} */ (box.firstElementChild);
  const shift = anchor ? anchor.element.getBoundingClientRect().top - anchor.top : 0;
  const top = box.scrollTop + shift;
  // At the end of the list, what shrinks below the buttons would pull them down. Blank space takes its place.
  column.style.minHeight = anchor?.element.matches(BUTTONS) ? `${top + box.getBoundingClientRect().height}px` : "";
  if (Math.abs(shift) >= 0.5) box.scrollTop = top;
  return Boolean(anchor);
}

/** Where each list was left: its first link on the screen, and how far down that was. @type {Map<string, {href: string, top: number}>} */
const places = new Map();

/** The scrolling area of the inbox, or of the sidebar. @extends {Component<{name: string, children?: ComponentChildren}>} */
export class Steady extends Component {
  /** @type {RefObject<HTMLDivElement | null>} */
  #box = createRef();

  componentDidMount() {
    const [box, place] = [/** @type {HTMLDivElement} */ (this.#box.current), places.get(this.props.name) ?? places.get("home")];
    const element = place && box.querySelector(`.list a[href="${CSS.escape(place.href)}"]`);
    if (element) restore(box, [{ element, top: place.top }]);
  }

  componentWillUnmount() {
    const box = /** @type {HTMLDivElement} */ (this.#box.current);
    const [first] = box.scrollTop > 0 ? anchorsIn(box, ".list a") : [];
    if (first) places.set(this.props.name, { href: String(first.element.getAttribute("href")), top: first.top });
    else places.delete(this.props.name);
  }

  getSnapshotBeforeUpdate() {
    const box = /** @type {HTMLDivElement} */ (this.#box.current);
    // At the top a new question is meant to show. Further down, the list of sessions stays still too.
    return [...anchorsIn(box, BUTTONS), ...anchorsIn(box, box.scrollTop > 0 ? ".question, .search, .list a" : ".question"), ...(box.scrollTop > 0 ? anchorsIn(box, ".sessions") : [])];
  }

  /** @param {unknown} _props @param {unknown} _state @param {Anchors} anchors */
  componentDidUpdate(_props, _state, anchors) {
    restore(/** @type {HTMLDivElement} */ (this.#box.current), anchors);
  }

  render() {
    return h("div", { class: "scroller", ref: this.#box, tabIndex: -1 }, h("div", { class: "column" }, this.props.children));
  }
}

/** Forgets the questions that have ended, unless one's card holds another's buttons in their place. */
function sweep() {
  const now = performance.now();
  const ended = [...questions.values()].filter(({ ending }) => ending && now - Math.max(ending.at, touchedAt) > LINGER_MS);
  if (!ended.length) return;
  const shown = [...document.querySelectorAll(".question")].filter(isOnScreen).map((card) => card.getAttribute("data-key"));
  const hasButtons = [...document.querySelectorAll(".question:not(.ended) .actions")].some(isOnScreen);
  for (const { key } of ended) if (!(hasButtons && shown.includes(key)) && questions.delete(key)) changed();
}

for (const type of ["pointerdown", "touchmove", "wheel"]) addEventListener(type, () => (touchedAt = performance.now()), { capture: true, passive: true });
setInterval(sweep, LINGER_MS / 4);
