// The questions. An answer is kept until its fate is known, and goes only to the question it was given for.

import { Lost } from "./link.js";
import { changed, isStale, link, nameOf, reasonOf, reportUnlessLost, tell } from "./state.js";
import { Slot, own, tab } from "./storage.js";
import { merged } from "./transcript.js";

/** @import {Call, Json} from "./link.js" */
/**
 * @typedef {object} Answer
 * @property {Json} result
 * @property {string} label The button that gave it.
 * @property {number} at
 * @property {boolean} [wasSent] It may have arrived.
 * @property {boolean} [isTakenBack] It is not sent again, and is kept only because it may have arrived.
 */

/** The server asks again right after an attach. A question that it has not by then is over. */
const ASKED_AGAIN_MS = 1_500;
const CLOSED = "No longer open";

/** Those that have ended stay until they can leave the screen without moving another. @type {Map<string, Question>} */
export const questions = new Map();

/** @param {string} [sessionId] Without it, of all sessions. */
export const openQuestions = (sessionId) => [...questions.values()].filter((one) => !one.ending && one.sessionId === (sessionId ?? one.sessionId));

export class Question {
  /** On this connection, once it has been asked there. @type {number | string | undefined} */
  requestId;
  /** What the journal says of its tool call, once that is known. @type {Json} */
  announced = null;
  /** Why that is not known. */
  failure = "";
  /** @type {{words: string, at: number} | null} */
  ending = null;
  askedAt = performance.now();
  /** With all that it takes to show the card again after a reload. @type {Slot<Json>} */
  #slot;

  /** @param {string} key The same on every connection. @param {boolean} isForm @param {Json} params */
  constructor(key, isForm, params) {
    this.key = key;
    this.isForm = isForm;
    this.params = params;
    /** @type {string} */
    this.sessionId = params.sessionId;
    /** The offset of a permission request's record. @type {number | undefined} */
    this.request = params._meta?.["raxol.io"]?.request;
    this.#slot = new Slot(own(), `answered/${key}`);
    /** What has been entered in a form. @type {Slot<Json>} */
    this.typed = new Slot(tab, `typed/${key}`);
  }

  get call() {
    return merged(this.announced, this.params.toolCall);
  }

  /** @returns {Answer | null} */
  get #given() {
    return this.#slot.value?.answer ?? null;
  }

  set #given(answer) {
    this.#slot.value = answer && { isForm: this.isForm, params: this.params, announced: this.announced, answer };
    changed();
  }

  get answer() {
    const given = this.#given;
    return given?.isTakenBack ? null : given;
  }

  /** @param {string} label @param {Json} result */
  choose(label, result) {
    if (this.ending || this.answer) return;
    this.#given = { label, result, at: Date.now() };
    this.#deliver();
  }

  takeBack() {
    const answer = this.answer;
    if (answer) this.#given = answer.wasSent ? { ...answer, isTakenBack: true } : null;
  }

  /** @param {number | string | undefined} requestId */
  asked(requestId) {
    Object.assign(this, { requestId, ending: null });
    if (this.answer && isStale(this.answer.at)) {
      this.#tell(`Your “${this.answer.label}” waited for over an hour, so it was not sent. The question is still open.`);
      this.#given = null;
    }
    if (!this.isForm && !this.announced) this.#lookUp();
    this.#deliver();
  }

  /** @param {string} kind @param {Json} payload A record of its session. */
  follow(kind, payload) {
    if (this.isForm) return;
    if (kind === "permission_resolved" && payload.request === this.request) this.#resolved(payload);
  }

  /** @param {string} toolCallId A call of its session that has changed. */
  callChanged(toolCallId) {
    if (!this.isForm && !this.ending && toolCallId === this.params.toolCall?.toolCallId) this.#lookUp();
  }

  /** The server no longer asks. It also says so when an attach ends, so an answer goes on waiting. */
  withdrawn() {
    this.requestId = undefined;
    if (!this.#given) this.end();
  }

  /** It is not asked on a live attach, so it ended while the page was away. */
  async missed() {
    if (!this.isForm && !(await this.#lookUp())) return;
    if (this.requestId === undefined) this.end();
  }

  /** With no word of how. */
  end() {
    if (this.ending) return;
    const answer = this.answer;
    // The journal has every choice that counted, but nothing of forms.
    const isInDoubt = answer?.wasSent && !this.request;
    // Opening a link hides the page, which then lets go of its connection.
    if (isInDoubt && this.params.mode === "url") return this.#close(CLOSED);
    if (answer) this.#tell(`Your “${answer.label}” ${isInDoubt ? "may not have counted" : "did not count"}: the question is no longer open.`);
    this.#close(CLOSED);
  }

  /** @returns {Promise<boolean>} Whether the server replied. */
  async #lookUp() {
    try {
      const { toolCall, resolved } = await link.request("_rejoin/session.question", { sessionId: this.sessionId, request: this.request });
      Object.assign(this, { announced: toolCall, failure: "" });
      if (resolved) this.#resolved(resolved);
    } catch (error) {
      if (error instanceof Lost) return false;
      this.failure = reasonOf(error);
    }
    changed();
    return true;
  }

  #deliver() {
    const answer = this.answer;
    if (!answer || this.requestId === undefined) return;
    this.#given = { ...answer, wasSent: true };
    link.send({ id: this.requestId, result: answer.result });
    if (this.request) return;
    // A form has no record, but a later request that is answered before any withdrawal shows that it arrived.
    const arrived = () => (this.requestId === undefined ? this.end() : this.#close("Answered by you"));
    link.request("session/status", { sessionId: this.sessionId }).then(arrived, reportUnlessLost);
  }

  /** @param {Json} record A `permission_resolved`. */
  #resolved({ outcome, allowed, actor, withdrawn }) {
    const [given, words] = [this.#given, verdictOf(allowed, actor?.id, withdrawn)];
    const hasCounted = given?.result.outcome.optionId === outcome?.optionId;
    if (given && !given.isTakenBack && !hasCounted) this.#tell(`Your “${given.label}” did not count. ${words}.`);
    if (given?.isTakenBack && hasCounted) this.#tell(`Your “${given.label}” was taken back too late. ${words}.`);
    this.#close(words);
  }

  /** @param {string} words */
  #close(words) {
    this.ending = { words, at: this.ending?.at ?? performance.now() };
    this.#given = this.typed.value = null;
  }

  /** @param {string} text */
  #tell(text) {
    const { title, rawInput } = this.call;
    tell(text, this.sessionId, String(this.isForm ? this.params.message : (rawInput?.command ?? title ?? "")));
  }
}

/** @param {boolean} allowed @param {string | undefined} actor @param {boolean} [withdrawn] */
export const verdictOf = (allowed, actor, withdrawn) =>
  actor ? `${allowed ? "Allowed" : "Refused"} by ${nameOf(actor)}` : allowed ? "Allowed automatically" : withdrawn ? "Withdrawn" : "Not allowed";

/** @param {Call} call */
export function ask({ id, method, params }) {
  const key = `${params.sessionId}/${params._meta?.["raxol.io"]?.questionId}`;
  const question = questions.get(key) ?? new Question(key, method === "elicitation/create", params);
  questions.set(key, question);
  question.asked(id);
}

/** Brings back the questions whose answers were waiting when the page was closed. */
export function restoreQuestions() {
  for (const key of own().under("answered/")) {
    const stored = own().get(`answered/${key}`);
    if (stored) questions.set(key, Object.assign(new Question(key, stored.isForm, stored.params), { announced: stored.announced }));
  }
}

/** The attach has ended. Its questions stay in view, and answers wait for the next one. @param {string} sessionId */
export function suspend(sessionId) {
  for (const question of openQuestions(sessionId)) question.requestId = undefined;
}

/** @param {string} sessionId @param {() => boolean} isStillAttached */
export function expectAgain(sessionId, isStillAttached) {
  setTimeout(() => {
    if (isStillAttached()) for (const question of openQuestions(sessionId)) if (question.requestId === undefined) question.missed();
  }, ASKED_AGAIN_MS);
}
