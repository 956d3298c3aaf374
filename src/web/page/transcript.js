// A stretch of a conversation's items. The server folds the records, and sends pages of items and then their changes.

import { link } from "./state.js";

/** @import {Json} from "./link.js" */
/**
 * @typedef {object} Item
 * @property {number} offset Of its first record.
 * @property {string} type As in `items.rs`.
 * @property {number} ts
 * @property {number} [turnId]
 * @property {number} [leftOut] About how many bytes of it come only when asked for.
 * @property {Json} data
 * @property {number} version New with each change, so that an unchanged item is not drawn again.
 * @property {number} size About how much memory it takes.
 * @property {boolean} [isFilled] Whether `data` has what is left out, perhaps as it was a moment ago.
 */
/** @typedef {Item | {offset: number, text: string}} Change The item as it is now, or more of its text. */
/** @typedef {{offset: number, parts: Item[], version: number}} Row Items that are drawn as one. */

const MOST_ITEMS = 4_000;
const MOST_BYTES = 32 * 1024 * 1024;
/** As in `items.rs`. */
const LARGE_BYTES = 32 * 1024;
const SPEECH = ["user", "agent", "thought"];

let lastVersion = 0;

/** @param {Json} sent @returns {Item} */
function itemOf(sent) {
  const text = JSON.stringify(sent);
  return { ...JSON.parse(text), size: text.length, version: ++lastVersion };
}

/** Without the large parts that have been loaded, which would crowd the conversation out of a copy. @param {Item} item */
function briefOf(item) {
  if (item.size <= LARGE_BYTES) return item;
  const { toolCallId, title, status, isAmendment, blocks } = item.data ?? {};
  const brief = { ...item, isFilled: false, leftOut: item.size };
  if (item.type === "tool") return itemOf({ ...brief, data: { toolCallId, title, status, isAmendment } });
  if (!blocks || !item.isFilled) return item;
  const shorten = (/** @type {Json} */ block) => {
    const leftOut = JSON.stringify(block).length;
    return block.type === "text" || leftOut <= LARGE_BYTES ? block : { type: block.type, leftOut };
  };
  return itemOf({ ...brief, data: { ...item.data, blocks: blocks.map(shorten) } });
}

/** In a tool call, `null` leaves a field as it is. @param {Json} earlier @param {Json} update @returns {Json} */
export const merged = (earlier, update) => ({
  ...earlier,
  ...Object.fromEntries(Object.entries(update ?? {}).filter(([, value]) => value !== null)),
});

export class Transcript {
  /** Those that begin from `first` up to `last`. @type {Item[]} */
  items = [];
  /** It is infinite while new items join them. */
  last = Infinity;
  lastTurn = 0;
  /** The offset of the item that is being read, if that is not the latest. @type {number | null} */
  readAt = null;
  /** The offsets of the items that the user has asked to see whole. @type {Set<number>} */
  wanted = new Set();
  /** For each request on its way, the changes that its answer will lack. @type {Set<Change[]>} */
  #missed = new Set();
  /** @type {Row[] | null} */
  #rows = null;
  #sessionId;

  /** @param {string} sessionId @param {number} next The offset of the first record to come. */
  constructor(sessionId, next) {
    this.#sessionId = sessionId;
    this.first = next;
    this.next = next;
  }

  /** @param {string} sessionId @param {Json} copy From `copy`. */
  static from(sessionId, { next, first, lastTurn, items }) {
    return Object.assign(new Transcript(sessionId, next), { first, lastTurn, items: items.map(itemOf) });
  }

  /** Its end, in about so many bytes. @param {number} bytes */
  copy(bytes) {
    const all = this.items.map(briefOf);
    let start = all.length;
    while (start > 0 && (bytes -= all[start - 1].size) > 0) start -= 1;
    const items = all.slice(start);
    return { next: this.next, first: start ? (items[0]?.offset ?? this.next) : this.first, lastTurn: this.lastTurn, items };
  }

  get rows() {
    return (this.#rows ??= rowsOf(this.items));
  }

  /** @param {{next: number, lastTurn?: number, changes: Change[]}} news */
  receive({ next, lastTurn = 0, changes }) {
    this.next = next;
    this.lastTurn = Math.max(this.lastTurn, lastTurn);
    for (const change of changes) {
      for (const missed of this.#missed) missed.push(change);
      if (change.offset >= this.first && change.offset < this.last) apply(this.items, change, this.wanted);
    }
    this.#settle();
  }

  async pageUp() {
    const { from, items } = await this.#page({ before: this.first }, this.first);
    this.items = items.concat(this.items);
    this.first = from;
    this.#settle();
  }

  async pageDown() {
    const { to, items } = await this.#page({ after: this.last });
    this.items = this.items.concat(items);
    this.last = to;
    this.#settle();
  }

  /** Goes to a record's item, or to the end. @param {number} [around] @returns {Promise<{offset: number, position: number} | undefined>} */
  async jump(around) {
    const { from, to, items, found } = await this.#page(around && around < this.next ? { around } : {});
    Object.assign(this, { items, first: from, last: to, readAt: found?.offset ?? null });
    this.#settle();
    return found;
  }

  /** Fetches what was left out of an item. @param {number} offset */
  async fill(offset) {
    const [{ item }, missed] = await this.#request("_rejoin/session.item", { offset });
    if (!item) throw new Error("It is no longer in the session.");
    const filled = [{ ...itemOf(item), isFilled: true }];
    for (const change of missed) if (change.offset === offset) apply(filled, change, this.wanted);
    this.items = this.items.map((other) => (other.offset === offset ? filled[0] : other));
    this.#settle();
  }

  /** @param {string} method @param {object} params @returns {Promise<[Json, Change[], number]>} */
  async #request(method, params) {
    /** @type {[Change[], number]} */
    const [missed, end] = [[], this.next];
    this.#missed.add(missed);
    try {
      return [await link.request(method, { sessionId: this.#sessionId, end, ...params }), missed, end];
    } finally {
      this.#missed.delete(missed);
    }
  }

  /** A page, with the changes that overtook it. @param {object} params @param {number} [limit] */
  async #page(params, limit = Infinity) {
    const [page, missed, end] = await this.#request("_rejoin/session.history", params);
    const [items, to] = [page.items.map(itemOf), page.to < end ? page.to : limit];
    for (const change of missed) if (change.offset >= page.from && change.offset < to) apply(items, change, this.wanted);
    this.lastTurn = Math.max(this.lastTurn, page.lastTurn);
    return { ...page, items, to };
  }

  /** Forgets what is far from the reader, which can be paged in again. */
  #settle() {
    this.#rows = null;
    const { items, readAt } = this;
    const isFull = items.length > MOST_ITEMS || items.reduce((sum, { size }) => sum + size, 0) > MOST_BYTES;
    if (!isFull || this.#missed.size) return;
    const at = readAt === null ? items.length - 1 : Math.max(0, items.findLastIndex(({ offset }) => offset <= readAt));
    const reach = Math.max(100, items.length >> 2);
    const [start, end] = [Math.max(0, at - reach), at + reach];
    if (start > 0) this.first = items[start].offset;
    if (end < items.length) this.last = items[end].offset;
    this.items = items.slice(start, end);
  }
}

/** @param {Item[]} items @param {Change} change @param {Set<number>} wanted */
function apply(items, change, wanted) {
  const at = items.findLastIndex(({ offset }) => offset <= change.offset);
  const known = items[at]?.offset === change.offset ? items[at] : null;
  if (!("text" in change)) {
    const item = itemOf(change);
    // What is on the screen stays there until the new whole has come.
    if (item.leftOut && known && wanted.has(item.offset) && (known.isFilled || !known.leftOut)) {
      Object.assign(item, { data: { ...known.data, ...item.data, blocks: known.data.blocks }, size: known.size, isFilled: true });
    }
    items.splice(known ? at : at + 1, known ? 1 : 0, item);
  } else if (known && change.text) {
    const { type, data } = known;
    if (type === "tool") data.streamed = (data.streamed ?? "") + change.text;
    else if (data.blocks.at(-1)?.type === "text") data.blocks.at(-1).text += change.text;
    else data.blocks.push({ type: "text", text: change.text });
    known.size += change.text.length;
    known.version = ++lastVersion;
  }
}

/** A long message's pieces share a row, as do a call and its amendments, and an interruption and its being dropped. @param {Item[]} items */
function rowsOf(items) {
  /** @type {Row[]} */
  const rows = [];
  /** @type {Map<string, Row>} */
  const latest = new Map();
  for (const item of items) {
    const { type, offset, turnId, data, version } = item;
    const key = type === "tool" ? `tool ${data.toolCallId}` : SPEECH.includes(type) ? `${type} ${turnId} ${data.actor}` : "";
    let row = data?.continues || data?.isAmendment || (type === "tool" && !turnId) ? latest.get(key) : undefined;
    if (type === "lost" && rows.at(-1)?.parts[0].type === "lost") row = rows.at(-1);
    if (type === "cleared") {
      // A successor that had begun would have left an item after the interruption.
      row = rows.findLast(({ parts: [own] }) => own.turnId && own.type !== "user" && !own.data?.notRun);
      if (!row?.parts[0].data?.willResume) continue;
    }
    if (!row) rows.push((row = { offset, parts: [], version }));
    row.parts.push(item);
    row.version = Math.max(row.version, version);
    latest.set(key, row);
  }
  return rows;
}
