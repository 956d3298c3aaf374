// Prompts that the journal is not known to have. Each is stored with its retry key before it is sent, so it runs once.

import { Lost } from "./link.js";
import { TOO_LATE, reclaim } from "./queue.js";
import { changed, dropFailures, isStale, link, newKey, reasonOf, report, tell } from "./state.js";
import { Slot, device } from "./storage.js";

/** @import {Json} from "./link.js" */
/** @import {Source} from "./queue.js" */
/**
 * @typedef {object} Prompt
 * @property {string} key
 * @property {string} text
 * @property {Json[]} [attachments] Its other blocks.
 * @property {boolean} [steers] It is for the turn that runs.
 * @property {Source} [source] It has yet to be taken from the queue, and `text` is only its start.
 * @property {number} [at] When the user last said to send it.
 * @property {string} [actor] Who did. A retry key is one actor's, so from another it would run again.
 * @property {boolean} [wasSent] It may have arrived.
 * @property {string} [failure] Why it waits for the user.
 */

export const sessionsWithPrompts = () => device.under("outbox/");

export class Outbox {
  /** By their keys, with the ids that the server has given them. A host that dies may give an id again, so none is stored. @type {Map<string, number | null>} */
  #inFlight = new Map();
  /** @type {Slot<Prompt[]>} */
  #slot;
  #sessionId;
  #onAccepted;

  /** @param {string} sessionId @param {() => void} onAccepted */
  constructor(sessionId, onAccepted) {
    this.#sessionId = sessionId;
    this.#onAccepted = onAccepted;
    this.#slot = new Slot(device, `outbox/${sessionId}`);
  }

  get prompts() {
    return this.#slot.value ?? [];
  }

  /** @param {Pick<Prompt, "text" | "attachments" | "steers" | "source">} content */
  add(content) {
    this.#slot.value = [...this.prompts, { key: newKey(), ...content, at: Date.now(), actor: link.identity?.actor }];
    if (!this.#slot.isStored) tell("This browser cannot store your prompt. Keep the page open until it has been sent.");
    changed();
  }

  /** @param {Prompt} prompt */
  retry({ key }) {
    this.#revise(key, { failure: undefined, at: Date.now(), actor: link.identity?.actor });
  }

  /** @param {{key: string}} prompt */
  discard({ key }) {
    const others = this.prompts.filter((prompt) => prompt.key !== key);
    this.#slot.value = others.length ? others : null;
    changed();
  }

  /** Lets go of those that are shown elsewhere now. @param {(turn: number) => boolean} isShown */
  settle(isShown) {
    for (const [key, turn] of this.#inFlight) {
      if (!turn || !isShown(turn)) continue;
      this.#inFlight.delete(key);
      this.discard({ key });
    }
  }

  /** What the server does not have yet is sent only if the user says so again. @param {string} failure */
  hold(failure) {
    for (const prompt of this.prompts) if (!prompt.failure && !this.#inFlight.get(prompt.key)) this.#revise(prompt.key, { failure });
  }

  flush() {
    for (const prompt of this.prompts) {
      if (this.#inFlight.has(prompt.key) || prompt.failure) continue;
      const failure = objectionTo(prompt);
      if (failure) this.#revise(prompt.key, { failure });
      else if (prompt.source) this.#reclaim(prompt.key, prompt.source);
      else this.#send(prompt);
    }
  }

  /** @param {string} key @param {Source} source */
  async #reclaim(key, source) {
    this.#inFlight.set(key, null);
    this.#revise(key, { source: { ...source, wasAsked: true } });
    try {
      const blocks = await reclaim(this.#sessionId, source);
      if (blocks) {
        const text = blocks.map((block) => (block.type === "text" ? block.text : "")).join("");
        this.#revise(key, { text, attachments: blocks.filter(({ type }) => type !== "text"), source: undefined });
      } else {
        this.discard({ key });
        report(TOO_LATE);
      }
    } catch (error) {
      if (error instanceof Lost) return;
      this.#revise(key, { failure: reasonOf(error) });
    } finally {
      this.#inFlight.delete(key);
    }
    this.flush();
  }

  /** @param {Prompt} prompt */
  async #send(prompt) {
    const { key, text, attachments = [], steers } = prompt;
    const blocks = text ? [{ type: "text", text }, ...attachments] : attachments;
    const accepted = (/** @type {number} */ turn) => {
      this.#inFlight.set(key, turn);
      dropFailures();
      this.#onAccepted();
    };
    this.#inFlight.set(key, null);
    this.#revise(key, { wasSent: true });
    try {
      await link.request("session/prompt", { sessionId: this.#sessionId, prompt: blocks }, { retryKey: key, steer: steers, accepted: true }, accepted);
      this.discard(prompt);
    } catch (error) {
      if (error instanceof Lost) return;
      // A turn that fails has that in the transcript, unless it is the storage that failed.
      const isInTranscript = this.#inFlight.get(key) && !["io", "closed"].includes(/** @type {Json} */ (error).data?.reason);
      if (isInTranscript) this.discard(prompt);
      else this.#revise(key, { failure: reasonOf(error), wasSent: prompt.wasSent });
    } finally {
      this.#inFlight.delete(key);
    }
  }

  /** @param {string} key @param {Partial<Prompt>} changes */
  #revise(key, changes) {
    const prompts = this.prompts;
    if (prompts.length) this.#slot.value = prompts.map((prompt) => (prompt.key === key ? { ...prompt, ...changes } : prompt));
    changed();
  }
}

/** Why it would be a surprise if this ran now. @param {Prompt} prompt */
function objectionTo({ at = 0, actor }) {
  if (isStale(at)) return "it has waited for over an hour.";
  return actor === link.identity?.actor ? undefined : "it was written under another pairing or link.";
}
