// A window on the conversation. It follows the tail, or else keeps what is being read in its place.

import { Component, createRef, h } from "../vendor/preact/preact.mjs";
import { ItemView } from "./items.js";
import { Icon, Loading } from "./parts.js";

/** @import {ComponentChildren, RefObject} from "../vendor/preact/preact.mjs" */
/** @import {Session} from "../session.js" */
/** @typedef {{element: Element, top: number}[]} Anchors */

const WINDOW = 80;
const STEP = 25;
const NEAR_PX = 400;
const AT_END_PX = 32;

/** @extends {Component<{session: Session, target: number, children?: ComponentChildren}>} */
export class Scroller extends Component {
  /** @type {RefObject<HTMLDivElement | null>} */
  #box = createRef();
  /** The offset at which the window starts, or null while it follows the tail. @type {number | null} */
  #from = null;
  #target = this.props.target;
  #lastTop = 0;
  /** An image that loads or a keyboard that opens must not push the tail out of view. */
  #sizes = new ResizeObserver(() => this.#from === null && this.#scrollTo(Infinity));

  get #items() {
    return this.props.session.transcript?.items ?? [];
  }

  get #start() {
    const last = Math.max(0, this.#items.length - WINDOW);
    const index = this.#items.findIndex((item) => item.offset >= (this.#from ?? Infinity));
    return index < 0 ? last : index;
  }

  componentDidMount() {
    const box = /** @type {HTMLDivElement} */ (this.#box.current);
    for (const element of [box, ...box.children]) this.#sizes.observe(element);
    this.componentDidUpdate(null, null, []);
  }

  componentWillUnmount() {
    this.#sizes.disconnect();
  }

  /** @returns {Anchors} */
  getSnapshotBeforeUpdate() {
    if (this.#from === null) return [];
    const elements = [...(this.#box.current?.querySelectorAll(".item") ?? [])];
    const boxes = elements.map((element) => ({ element, rect: element.getBoundingClientRect() }));
    // Several, since a message that began on an earlier page is drawn anew when that page comes.
    return boxes.filter(({ rect }) => rect.bottom > 0).slice(0, 3).map(({ element, rect }) => ({ element, top: rect.top }));
  }

  /** @param {unknown} _props @param {unknown} _state @param {Anchors} anchors */
  componentDidUpdate(_props, _state, anchors) {
    const box = /** @type {HTMLDivElement} */ (this.#box.current);
    const anchor = anchors.find(({ element }) => element.isConnected);
    const shift = anchor ? anchor.element.getBoundingClientRect().top - anchor.top : 0;
    if (this.#from === null) this.#scrollTo(Infinity);
    else if (shift) this.#scrollTo(box.scrollTop + shift);
    if (this.#target) this.#seek();
    else this.#extendUpward();
  }

  /** @param {number} top */
  #scrollTo(top) {
    const box = /** @type {HTMLDivElement} */ (this.#box.current);
    box.scrollTop = Math.min(top, box.scrollHeight);
    this.#lastTop = box.scrollTop;
  }

  /** Pages up to a search's match. */
  #seek() {
    const { session } = this.props;
    if (!session.transcript || session.transcript.first > this.#target) return void session.pageUp();
    const index = Math.max(0, this.#items.findLastIndex((item) => item.offset <= this.#target));
    this.#target = 0;
    this.#from = this.#items[Math.max(0, index - STEP)]?.offset ?? null;
    const found = `[data-offset="${this.#items[index]?.offset}"]`;
    this.forceUpdate(() => this.#box.current?.querySelector(found)?.scrollIntoView());
  }

  #extendUpward() {
    if ((this.#box.current?.scrollTop ?? Infinity) > NEAR_PX) return;
    if (this.#start > 0 && this.#from !== null) this.#move(this.#items[Math.max(0, this.#start - STEP)].offset);
    else if (this.#start === 0 && (this.props.session.transcript?.first ?? 1) > 1) this.props.session.pageUp();
  }

  /** @param {number | null} from */
  #move(from) {
    if (from === this.#from) return;
    this.#from = from;
    this.forceUpdate();
  }

  #scrolled() {
    const { scrollTop, scrollHeight, clientHeight } = /** @type {HTMLDivElement} */ (this.#box.current);
    const [below, moved] = [scrollHeight - scrollTop - clientHeight, scrollTop - this.#lastTop];
    const hasLater = this.#start + WINDOW < this.#items.length;
    this.#lastTop = scrollTop;
    if (!hasLater && below < AT_END_PX) {
      this.#move(null);
    } else if (moved < 0) {
      this.#move(this.#from ?? this.#items[this.#start]?.offset ?? null);
      this.#extendUpward();
    } else if (hasLater && below < NEAR_PX) {
      this.#move(this.#items[this.#start + STEP].offset);
    }
  }

  toTail() {
    this.#move(null);
  }

  render() {
    const start = this.#start;
    const items = this.#items.slice(start, start + WINDOW).map((item) => h(ItemView, { key: item.offset, item, version: item.version }));
    const hasEarlier = this.props.session.hasHistory && (this.props.session.transcript?.first ?? 1) > 1;
    const column = h(
      "div",
      { class: "column" },
      start === 0 && hasEarlier && h(Loading, { label: "Earlier messages" }),
      h("div", { class: "items" }, items),
      start + WINDOW >= this.#items.length && this.props.children,
    );
    return h(
      "div",
      { class: "conversation" },
      h("div", { class: "scroller", ref: this.#box, tabIndex: 0, role: "region", "aria-label": "Conversation", onScroll: () => this.#scrolled() }, column),
      this.#from !== null && h("button", { class: "latest", onClick: () => this.toTail() }, h(Icon, { name: "down" }), "Latest"),
    );
  }
}
