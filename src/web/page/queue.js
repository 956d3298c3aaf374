// The prompts that wait in a session, whoever sent them, as the server lists them.

import { changed, link, reportUnlessLost } from "./state.js";

/** @import {Json} from "./link.js" */
/** @typedef {{turnId: number, actor: string, text: string, place: "steering" | "next" | "in_order"}} Waiting */
/** @typedef {{turnId: number, after: number, wasAsked?: boolean}} Source A prompt that waited when the journal ended at `after`. */

export const TOO_LATE = "Too late: that prompt has gone to the agent.";
/** A withdrawal is answered before its records are stored. The pauses grow, and come to about ten seconds. */
const PAUSE_MS = 50;
const MOST_PAUSES = 20;

export class Queue {
  /** In the order in which they will run. @type {Waiting[]} */
  waiting = [];
  /** @type {number[]} */
  running = [];
  /** Every turn up to this one is in the lists, or is over. */
  through = 0;
  /** The latest turn that is to be covered, if the lists may be old. @type {number | null} */
  #due = null;
  #isReading = false;
  /** The turns that have left `waiting` while a list is on its way. @type {Set<number>} */
  #begun = new Set();
  #sessionId;
  #onRead;

  /** @param {string} sessionId @param {() => void} onRead */
  constructor(sessionId, onRead) {
    this.#sessionId = sessionId;
    this.#onRead = onRead;
  }

  /** @param {number} turn */
  knows(turn) {
    return turn <= this.through || this.running.includes(turn) || this.waiting.some(({ turnId }) => turnId === turn);
  }

  /** So that no prompt is in the transcript and in the list at once. @param {string} kind @param {Json} payload */
  follow(kind, { turnId }) {
    if (kind === "turn_completed") this.running = this.running.filter((other) => other !== turnId);
    if (kind !== "turn_started" && kind !== "turn_steered") return;
    this.waiting = this.waiting.filter((other) => other.turnId !== turnId);
    if (this.#isReading) this.#begun.add(turnId);
  }

  /** A record with a photo is too large to be sent here, so the lists are read again. @param {number} lastTurn The latest that the journal is known to have. */
  async refresh(lastTurn) {
    this.#due = lastTurn;
    if (this.#isReading) return;
    this.#isReading = true;
    try {
      while (this.#due !== null) {
        const through = this.#due;
        this.#due = null;
        this.#begun.clear();
        const { running, waiting } = await link.request("_raxol/session.queue", { sessionId: this.#sessionId });
        Object.assign(this, { running, through, waiting: waiting.filter((/** @type {Waiting} */ { turnId }) => !this.#begun.has(turnId)) });
        this.#onRead();
        changed();
      }
    } catch (error) {
      reportUnlessLost(error);
    }
    this.#isReading = false;
  }

  /** @param {number} turnId */
  async withdraw(turnId) {
    if (!(await withdraw(this.#sessionId, turnId))) throw new Error(TOO_LATE);
  }
}

/** @param {string} sessionId @param {number} turnId @returns {Promise<boolean>} */
const withdraw = async (sessionId, turnId) => (await link.request("_raxol/session.withdraw", { sessionId, turnId })).withdrawn;

/**
 * Withdraws a prompt and reads it from the transcript, since the queue has only its start. It can be repeated after a break.
 * @param {string} sessionId @param {Source} source @returns {Promise<Json[] | null>} Its blocks, or null if it is too late.
 */
export async function reclaim(sessionId, { turnId, after, wasAsked }) {
  const isWithdrawn = await withdraw(sessionId, turnId);
  if (!isWithdrawn && !wasAsked) return null;
  /** @type {Json[]} */
  const own = [];
  for (let pauses = 0; pauses < MOST_PAUSES && own.every(({ type }) => type === "user"); ) {
    const { items, to } = await link.request("_rejoin/session.history", { sessionId, after });
    own.push(...items.filter((/** @type {Json} */ item) => item.turnId === turnId));
    if (to <= after) await new Promise((resolve) => setTimeout(resolve, PAUSE_MS * ++pauses));
    after = Math.max(after, to);
  }
  if (!own.some(({ data }) => data?.notRun)) {
    if (isWithdrawn || !own.length) throw new Error("it could not be read back from the session.");
    return null;
  }
  const read = (/** @type {Json} */ { offset }) => link.request("_rejoin/session.item", { sessionId, offset });
  return (await Promise.all(own.filter(({ type }) => type === "user").map(read))).flatMap(({ item }) => item.data.blocks);
}
