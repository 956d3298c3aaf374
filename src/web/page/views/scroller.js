// A window on the conversation. It follows the end, or else keeps what is being read or answered in its place.

import { Component, createRef, h } from "../vendor/preact/preact.mjs";
import { countOf, mark, reveal } from "./found.js";
import { RowView, streamedText } from "./items.js";
import { Icon, Loading } from "./parts.js";
import { BUTTONS, anchorsIn, restore } from "./steady.js";
import { jumped } from "./taps.js";

/** @import {ComponentChildren, RefObject} from "../vendor/preact/preact.mjs" */
/** @import {Route} from "../route.js" */
/** @import {Session} from "../session.js" */
/** @import {Anchors} from "./steady.js" */

const WINDOW = 80;
const STEP = 25;
const NEAR_PX = 400;
const AT_END_PX = 32;

/** As high as the line that says a page is coming. A reader at the very edge could not be scrolled to make up for its loss. */
const edge = () => h("p", { class: "loading" }, "\u00a0");

/** @extends {Component<{session: Session, route: Route, handle: RefObject<Scroller | null>, children?: ComponentChildren}>} */
export class Scroller extends Component {
  /** @type {RefObject<HTMLDivElement | null>} */
  #ref = createRef();
  /** The offset at which the window starts, or null while it follows the end. @type {number | null} */
  #from = null;
  /** Where it is to open, until it has. */
  #goal = this.props.route.place?.offset === 0 ? null : (this.props.route.place ?? this.props.route.match);
  #lastTop = 0;
  /** What was on the screen at `lastTop`. @type {Anchors} */
  #anchors = [];
  #hadHistory = false;
  #isTouched = false;
  /** Set until the end has been drawn, when the user has asked for it. */
  #wantsEnd = false;
  /** @type {Range[]} */
  #marks = [];
  /** An image that loads, a fold or a keyboard that opens, change the layout with no drawing of ours. */
  #sizes = new ResizeObserver(() => this.#settle(this.#follows ? this.#buttons : this.#heldAnchors()));

  get #box() {
    return /** @type {HTMLDivElement} */ (this.#ref.current);
  }

  get #rows() {
    return this.props.session.transcript?.rows ?? [];
  }

  get #below() {
    return this.#box.scrollHeight - this.#box.scrollTop - this.#box.clientHeight;
  }

  get #follows() {
    return this.#from === null && !this.#isTouched;
  }

  /** While a question's buttons are on the screen, the end is not followed, once the history has been drawn. */
  get #buttons() {
    return this.#hadHistory && !this.#wantsEnd ? anchorsIn(this.#box, BUTTONS) : [];
  }

  get #start() {
    const from = this.#from;
    return from === null ? Math.max(0, this.#rows.length - WINDOW) : Math.max(0, this.#rows.findLastIndex(({ offset }) => offset <= from));
  }

  get #hasLater() {
    return this.#start + WINDOW < this.#rows.length || (this.props.session.transcript?.last ?? Infinity) < Infinity;
  }

  /** The row of the search's match, or of the place that the reader had left. @param {number | undefined} offset */
  #rowOf(offset = -1) {
    return this.#rows.find(({ parts }) => parts.some((part) => part.offset === offset)) ?? this.#rows.findLast((row) => row.offset <= offset) ?? this.#rows[0];
  }

  componentDidMount() {
    // Preact fills a `ref` only for an element.
    this.props.handle.current = this;
    for (const element of [this.#box, ...this.#box.children]) this.#sizes.observe(element);
    this.componentDidUpdate(null, null, []);
  }

  componentWillUnmount() {
    this.#sizes.disconnect();
  }

  /** Paragraphs come first, since an item may change above the one that is being read. */
  #readAnchors() {
    const items = anchorsIn(this.#box, ".item");
    return [...this.#buttons, ...items.slice(0, 1).flatMap(({ element }) => anchorsIn(element, ".markdown > *, .detail > *")), ...items];
  }

  /** Where the anchors would be if nothing but the user's scrolling had happened since. */
  #heldAnchors() {
    const scrolled = this.#below < 1 && this.#box.scrollTop < this.#lastTop ? 0 : this.#box.scrollTop - this.#lastTop;
    return this.#anchors.map(({ element, top }) => ({ element, top: top - scrolled }));
  }

  /** @returns {Anchors} */
  getSnapshotBeforeUpdate() {
    return this.#follows ? this.#buttons : this.#readAnchors();
  }

  /** @param {unknown} _props @param {unknown} _state @param {Anchors} anchors */
  componentDidUpdate(_props, _state, anchors) {
    const { session } = this.props;
    this.#settle(anchors);
    this.#wantsEnd &&= this.#hasLater;
    this.#hadHistory = session.hasHistory;
    this.#mark();
    if (session.transcript) session.transcript.readAt = this.#from;
    if (this.#goal) this.#arrive();
    else if (session.hasHistory) this.#extend();
  }

  /** @param {Anchors} anchors */
  #settle(anchors) {
    const box = this.#box;
    if (!restore(box, anchors) && this.#follows) {
      box.scrollTop = box.scrollHeight;
      jumped();
    }
    this.#note();
  }

  #note() {
    this.#lastTop = this.#box.scrollTop;
    this.#anchors = this.#readAnchors();
    if (this.#goal || !this.props.session.hasHistory) return;
    const item = this.#anchors.find(({ element }) => element.matches(".item"));
    const top = item ? item.top - this.#box.getBoundingClientRect().top : 0;
    const offset = this.#from === null ? 0 : Number(item?.element.getAttribute("data-offset") ?? 0);
    this.props.route.remember({ offset, top, match: this.#match });
  }

  /** Where the search's match is. */
  get #match() {
    const { session, route } = this.props;
    if (route.place) return route.place.match;
    return route.match && session.found?.record === route.match.offset ? session.found : undefined;
  }

  get #found() {
    const offset = this.#match?.offset;
    return offset ? this.#rows.find(({ parts }) => parts.some((part) => part.offset === offset)) : undefined;
  }

  #mark() {
    const [element, text] = [this.#box.querySelector(".found"), this.props.route.match?.text];
    if (element && text && (this.#goal || !this.#marks.length || this.#marks.some((range) => range.collapsed))) this.#marks = mark(element, text);
  }

  #arrive() {
    const [{ session }, goal, box] = [this.props, this.#goal, this.#box];
    if (!goal || !session.hasHistory) return;
    const row = this.#rowOf("top" in goal ? goal.offset : (this.#match?.offset ?? goal.offset));
    if (!row) return void (this.#goal = null);
    const from = this.#rows[Math.max(0, this.#rows.indexOf(row) - STEP)].offset;
    if (from !== this.#from) return this.#move(from);
    const element = box.querySelector(`[data-offset="${row.offset}"]`);
    const isComing = row.parts.some(({ offset, leftOut, isFilled }) => leftOut && !isFilled && session.transcript?.wanted.has(offset));
    const { top = 0, height = 0 } = element?.getBoundingClientRect() ?? {};
    // What was unfolded when the reader left is short now.
    box.scrollTop += top - box.getBoundingClientRect().top - ("top" in goal && goal.top > -height ? goal.top : AT_END_PX);
    const match = this.#match;
    if ("text" in goal && match && this.#marks.length) {
      const earlier = row.parts.filter(({ offset }) => offset <= match.offset).map((part) => streamedText(part).slice(0, part.offset === match.offset ? match.position : undefined));
      reveal(box, this.#marks[Math.min(countOf(goal.text, earlier.join("")), this.#marks.length - 1)]);
    }
    if (!isComing) this.#goal = null;
    jumped();
    this.#note();
  }

  /** Draws or fetches more, when the reader is near either edge of what is drawn. */
  #extend() {
    const [{ session }, start, rows] = [this.props, this.#start, this.#rows];
    const [isNearTop, isNearBottom] = [this.#box.scrollTop < NEAR_PX, this.#below < NEAR_PX];
    if (isNearTop && start === 0 && (session.transcript?.first ?? 1) > 1) session.page("up");
    if (this.#from === null) return;
    if (isNearTop && start > 0 && (!isNearBottom || start + WINDOW > rows.length)) this.#move(rows[Math.max(0, start - STEP)].offset);
    else if (isNearBottom && !isNearTop && start + WINDOW < rows.length) this.#move(rows[start + STEP].offset);
    else if (isNearBottom && start + WINDOW >= rows.length && this.#hasLater) session.page("down");
  }

  /** @param {number | null} from */
  #move(from) {
    if (from === this.#from) return;
    this.#from = from;
    this.forceUpdate();
  }

  #stay() {
    this.#move(this.#from ?? this.#rows[this.#start]?.offset ?? null);
  }

  /** The least move upward ends the following. The browser's own, when the content shrinks, leaves nothing below. */
  get #hasLeftEnd() {
    return this.#box.scrollTop < this.#lastTop && this.#below >= 1;
  }

  #scrolled() {
    const moved = this.#box.scrollTop - this.#lastTop;
    if (this.#hasLeftEnd) this.#stay();
    else if (moved > 0 && !this.#hasLater && this.#below < AT_END_PX && !this.#goal) this.#move(null);
    if (!this.#follows) restore(this.#box, this.#heldAnchors());
    this.#note();
    if (!this.#goal && this.props.session.hasHistory) this.#extend();
  }

  /** @param {TouchEvent} event */
  #touched({ touches }) {
    this.#isTouched = touches.length > 0;
    this.#note();
  }

  toEnd() {
    [this.#wantsEnd, this.#goal, this.#lastTop] = [true, null, 0];
    this.props.session.showEnd();
    this.#from = null;
    this.forceUpdate();
  }

  render() {
    const { session, route } = this.props;
    // The event of a scroll comes a frame after it.
    if (this.#ref.current && this.#from === null && this.#hasLeftEnd) this.#from = Number(this.#box.querySelector(".item")?.getAttribute("data-offset")) || null;
    const [start, found, hasLater] = [this.#start, this.#found, this.#hasLater];
    const shown = session.hasHistory ? this.#rows.slice(start, start + WINDOW) : [];
    const rows = shown.map((row) => h(RowView, { key: row.offset, row, session, sought: row === found ? route.match?.text : undefined }));
    const hasEarlier = session.hasHistory && (session.transcript?.first ?? 1) > 1;
    const column = h(
      "div",
      { class: "column" },
      start > 0 ? edge() : hasEarlier && h(Loading, { label: "Earlier messages" }),
      h("div", { class: "items", onClick: (/** @type {Event} */ { target }) => /** @type {Element} */ (target).closest("summary, .unfolds") && this.#stay() }, rows),
      start + WINDOW < this.#rows.length ? edge() : hasLater ? h(Loading, { label: "Later messages" }) : this.props.children,
    );
    const touched = (/** @type {TouchEvent} */ event) => this.#touched(event);
    const events = { onScroll: () => this.#scrolled(), onTouchStart: touched, onTouchEnd: touched, onTouchCancel: touched };
    return h(
      "div",
      { class: "conversation" },
      h("div", { class: "scroller", ref: this.#ref, tabIndex: 0, role: "region", "aria-label": "Conversation", ...events }, column),
      this.#from !== null && h("button", { class: "latest", onClick: () => this.toEnd() }, h(Icon, { name: "down" }), "Latest"),
    );
  }
}
