// Prompts that have no answer yet. Each is stored with its retry key before it is sent, so it runs once.

import { Lost } from "./link.js";
import { changed, link, newKey, reasonOf } from "./state.js";
import { device } from "./storage.js";

/** @import {Item} from "./transcript.js" */
/** @typedef {{key: string, text: string, after: number, failure?: string}} Prompt */

export class Outbox {
  /** @type {Set<string>} */
  #inFlight = new Set();
  #sessionId;
  #items;

  /** @param {string} sessionId @param {() => Item[]} items */
  constructor(sessionId, items) {
    this.#sessionId = sessionId;
    this.#items = items;
    /** @type {Prompt[]} */
    this.prompts = device.get(`outbox/${sessionId}`) ?? [];
  }

  /** Those that the transcript does not show yet. */
  get unseen() {
    const waiting = [...this.prompts];
    for (const { type, offset, data } of waiting.length ? this.#items() : []) {
      if (type !== "user" || data.actor !== link.identity?.actor) continue;
      const index = waiting.findIndex(({ text, after }) => offset >= after && text === data.blocks[0].text);
      if (index >= 0) waiting.splice(index, 1);
    }
    return waiting;
  }

  /** @param {string} text @param {number} after No record before this offset can be its echo. */
  add(text, after) {
    const prompt = { key: newKey(), text, after };
    this.#store(prompt.key, prompt);
  }

  /** @param {Prompt} prompt */
  retry(prompt) {
    this.#store(prompt.key, { ...prompt, failure: undefined });
    this.flush();
  }

  /** @param {Prompt} prompt */
  discard(prompt) {
    this.#store(prompt.key, null);
  }

  flush() {
    for (const prompt of this.prompts) if (!prompt.failure && !this.#inFlight.has(prompt.key)) this.#send(prompt);
  }

  /** @param {Prompt} prompt */
  async #send(prompt) {
    this.#inFlight.add(prompt.key);
    try {
      const params = { sessionId: this.#sessionId, prompt: [{ type: "text", text: prompt.text }] };
      await link.request("session/prompt", params, { retryKey: prompt.key });
      this.discard(prompt);
    } catch (error) {
      if (error instanceof Lost) return;
      // A turn that began has its failure in the transcript.
      const hasBegun = !this.unseen.some(({ key }) => key === prompt.key);
      this.#store(prompt.key, hasBegun ? null : { ...prompt, failure: reasonOf(error) });
    } finally {
      this.#inFlight.delete(prompt.key);
    }
  }

  /** Changes one prompt and no other, since another tab may have stored its own. @param {string} key @param {Prompt | null} prompt */
  #store(key, prompt) {
    const name = `outbox/${this.#sessionId}`;
    const revised = (/** @type {Prompt[]} */ prompts) => [...prompts.filter((other) => other.key !== key), ...(prompt ? [prompt] : [])];
    const stored = revised(device.get(name) ?? []);
    device.set(name, stored.length ? stored : null);
    this.prompts = revised(this.prompts);
    changed();
  }
}
