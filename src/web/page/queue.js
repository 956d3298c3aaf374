// The prompts that wait in a session, whoever sent them, as the server lists them.

import { changed, link, reportUnlessLost } from "./state.js";

/** @import {Json} from "./link.js" */
/** @typedef {{turnId: number, actor: string, text: string, place: "steering" | "next" | "in_order"}} Waiting */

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
    const { withdrawn } = await link.request("_raxol/session.withdraw", { sessionId: this.#sessionId, turnId });
    if (!withdrawn) throw new Error("Too late: that prompt has gone to the agent.");
  }
}
