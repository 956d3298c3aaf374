// A Stop that the server has yet to confirm. It names its last turn, so however late it arrives it stops no later one.

import { Lost } from "./link.js";
import { changed, link, reasonOf, tell } from "./state.js";
import { Slot, own } from "./storage.js";

/** @import {Json} from "./link.js" */

export const sessionsWithStops = () => own().under("stop/");

export class Stop {
  /** @type {Slot<{turn: number, wasSent?: boolean}>} */
  #slot;
  #sessionId;
  #isInFlight = false;
  /** Set if a turn was cancelled meanwhile, perhaps by a try whose response was lost. */
  #hasWorked = false;
  /** The last turn of the latest Stop that the server has confirmed. */
  confirmed = 0;

  /** @param {string} sessionId */
  constructor(sessionId) {
    this.#sessionId = sessionId;
    this.#slot = new Slot(own(), `stop/${sessionId}`);
  }

  get waiting() {
    return this.#slot.value;
  }

  /** @param {number} turn */
  add(turn) {
    this.#slot.value = { turn };
    this.#hasWorked = false;
    changed();
  }

  discard() {
    this.#slot.value = null;
    changed();
  }

  /** @param {Json} end The payload of a `turn_completed`. */
  turnEnded(end) {
    this.#hasWorked ||= end.reason === "requested";
  }

  /** @param {string} reason */
  fail(reason) {
    if (!this.waiting) return;
    this.discard();
    tell(`Your Stop was not delivered: ${reason}`, this.#sessionId);
  }

  async flush() {
    const stop = this.waiting;
    if (!stop || this.#isInFlight) return;
    this.#isInFlight = true;
    this.#slot.value = { ...stop, wasSent: true };
    try {
      const { cancelled } = await link.request("session/cancel", { sessionId: this.#sessionId }, { turn: stop.turn });
      this.confirmed = stop.turn;
      if (this.waiting?.turn === stop.turn) this.discard();
      if (cancelled === 0 && !this.#hasWorked) tell("The turn had ended before your Stop arrived. No later turn was stopped.", this.#sessionId);
    } catch (error) {
      if (!(error instanceof Lost)) this.fail(reasonOf(error));
    } finally {
      this.#isInFlight = false;
    }
  }
}
