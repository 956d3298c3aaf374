// One session that the page follows: it attaches at the tail, and after any break goes on by offset.

import { COPY_BYTES, copyOf, keep, keepSession } from "./copies.js";
import { DENIED, Lost, NOT_FOUND, Refused } from "./link.js";
import { Outbox } from "./outbox.js";
import { expectAgain, openQuestions, questions, suspend } from "./questions.js";
import { Queue } from "./queue.js";
import { attempt, changed, link, newKey, reasonOf, report } from "./state.js";
import { Stop } from "./stop.js";
import { Transcript } from "./transcript.js";

/** @import {Call, Json} from "./link.js" */
/** @import {Prompt} from "./outbox.js" */
/** @import {Waiting} from "./queue.js" */
/** @import {Row} from "./transcript.js" */
/** @typedef {{sessionId: string, title?: string, cwd?: string, agent?: string, updated: number, state: string, isServed: boolean, canGoOn: boolean, remedy?: string, parent?: string, takesImages?: boolean, isListed: boolean, isArchived: boolean, lastTurn: number, outcome?: string, queued?: number, isReadFromDisk?: boolean}} Info */

/** @type {Record<string, string>} */
const ENDINGS = { deleted: "This session was deleted.", failed: "This session's storage failed." };

/** An attach's number is never used again, so that what an earlier one sent is known. */
let lastAttach = 0;
/** Of the forks whose answers have not come, so that another try makes no second one. @type {Map<string, string>} */
const forkKeys = new Map();

export class Session {
  /** @type {Transcript | null} */
  transcript = null;
  /** @type {Info | null} */
  info = null;
  /** @type {{modes?: Json, models?: Json, configOptions?: Json[]}} */
  settings = {};
  /** Why it cannot be shown. */
  failure = "";
  isAttached = false;
  isAttaching = false;
  /** Whether its history is wanted. The inbox does without. */
  needsHistory = false;
  hasHistory = false;
  /** The item of the record that it was opened at. @type {{record: number, offset: number, position: number} | null} */
  found = null;
  /** The record to open at, or 0 for the end. Null once it has. @type {number | null} */
  #destination = 0;
  #isPaging = false;
  #isFilling = false;
  #wasShown = false;
  #isBackground = false;
  #epoch = "";
  #attach = 0;

  /** @param {string} id */
  constructor(id) {
    this.id = id;
    this.outbox = new Outbox(id, () => this.#readQueue());
    this.queue = new Queue(id, () => this.outbox.settle((turn) => this.queue.knows(turn)));
    this.stop = new Stop(id);
  }

  get lastTurn() {
    return this.transcript?.lastTurn ?? 0;
  }

  get isBusy() {
    return this.info?.state === "running" || this.info?.state === "waiting_for_approval";
  }

  get isStopping() {
    return Boolean(this.stop.waiting) || (this.isBusy && this.queue.running.some((turn) => turn <= this.stop.confirmed));
  }

  /** What a host that has died left in its queue does not wait for anything. */
  get waiting() {
    return this.isBusy || !this.info?.isReadFromDisk ? this.queue.waiting : [];
  }

  #readQueue() {
    if (this.isAttached && (!this.#isBackground || this.outbox.prompts.length)) this.queue.refresh(this.lastTurn);
  }

  async attach() {
    if (this.isAttached || this.isAttaching || this.failure || !link.isLive) return;
    const attach = (this.#attach = ++lastAttach);
    this.isAttaching = true;
    try {
      const rider = this.transcript ? { fromOffset: this.transcript.next, epoch: this.#epoch } : { historyPolicy: "tip" };
      const result = await link.request("_raxol/session.load", { sessionId: this.id }, { ...rider, items: attach, lazy: true, background: this.#isBackground });
      if (attach === this.#attach) this.#attached(result);
    } catch (error) {
      if (!(error instanceof Refused) || attach !== this.#attach) return;
      // The journal no longer has what is shown here. The next attach starts afresh.
      if (this.transcript && error.data?.reason === "diverged") {
        [this.transcript, this.hasHistory, this.#destination] = [null, false, 0];
        this.stop.fail("the session has lost its latest records, so the turn cannot be told from a later one.");
      } else {
        this.#fail([NOT_FOUND, DENIED].includes(error.code) ? "There is no such session." : error.message);
      }
    } finally {
      this.isAttaching = false;
      changed();
    }
  }

  /** @param {Json} result */
  #attached({ _meta, modes, models, configOptions }) {
    this.#epoch = _meta["raxol.io"].epoch;
    this.settings = { modes, models, configOptions };
    this.isAttached = true;
    this.expectQuestions();
    if (this.needsHistory) this.wantHistory();
    this.#readQueue();
    this.flush();
  }

  expectQuestions() {
    const attach = this.#attach;
    expectAgain(this.id, () => this.isAttached && attach === this.#attach);
  }

  /** Sends what waits for the server. */
  flush() {
    if (!this.isAttached) return;
    this.stop.flush();
    this.outbox.flush();
  }

  /** @param {string} reason */
  #fail(reason) {
    this.failure = reason;
    keep(`session/${this.id}`, null);
    this.stop.fail(reason);
    this.outbox.hold(reason);
    for (const question of openQuestions(this.id)) question.end();
  }

  deleted() {
    this.#fail(ENDINGS.deleted);
  }

  detached() {
    this.isAttached = false;
    this.#attach = 0;
    suspend(this.id);
  }

  leave() {
    this.keepCopy();
    link.send({ method: "_raxol/session.detach", params: { sessionId: this.id } });
    this.detached();
    for (const { key } of openQuestions(this.id)) questions.delete(key);
  }

  /** Only the session in view counts as watched, and so holds back notifications. @param {boolean} isBackground */
  setBackground(isBackground) {
    if (isBackground === this.#isBackground) return;
    this.#isBackground = isBackground;
    if (!this.isAttached && !this.isAttaching) return;
    link.send({ method: "_raxol/session.detach", params: { sessionId: this.id } });
    this.detached();
  }

  keepCopy() {
    const { transcript, info, settings } = this;
    if (!this.#wasShown) return;
    if (this.hasHistory && !this.failure && transcript?.last === Infinity) keepSession(this.id, { ...transcript.copy(COPY_BYTES), info, settings, epoch: this.#epoch });
  }

  /** With no server, it shows what it last did, and later goes on from there. */
  useCopy() {
    const copy = !this.transcript && copyOf(`session/${this.id}`);
    if (!copy) return;
    Object.assign(this, { transcript: Transcript.from(this.id, copy), info: this.info ?? copy.info, settings: copy.settings, hasHistory: true });
    [this.#epoch, this.#destination] = [copy.epoch, null];
  }

  /** @param {number} record The one to show, or 0 for the end. */
  open(record) {
    this.#wasShown = true;
    const isThere = this.hasHistory && (link.isLive ? !record && this.transcript?.last === Infinity : true);
    if (!isThere) [this.#destination, this.hasHistory] = [record, false];
    this.wantHistory();
  }

  showEnd() {
    if (this.transcript?.last !== Infinity || this.#destination) this.#destination = 0;
    this.wantHistory();
  }

  wantHistory() {
    this.needsHistory = true;
    this.#fill();
    const record = this.#destination;
    if (record === null) return;
    this.#read(async (transcript) => {
      const found = await transcript.jump(record);
      if (record !== this.#destination || transcript !== this.transcript) return;
      [this.#destination, this.hasHistory] = [null, true];
      if (found) this.found = { record, ...found };
    });
  }

  /** @param {"up" | "down"} way */
  page(way) {
    this.#read((transcript) => (way === "up" ? transcript.pageUp() : transcript.pageDown()));
  }

  /** One page at a time, so that each joins what it was asked for. @param {(transcript: Transcript) => Promise<void>} read */
  async #read(read) {
    if (!this.transcript || this.#isPaging || this.failure || !this.isAttached) return;
    this.#isPaging = true;
    try {
      await read(this.transcript);
    } catch (error) {
      if (error instanceof Lost) return;
      this.#fail(reasonOf(error));
    } finally {
      this.#isPaging = false;
      changed();
    }
    this.wantHistory();
  }

  /** Loads what was left out of a row, now and whenever it changes. @param {Row} row @param {boolean} [isWanted] */
  want({ parts }, isWanted = true) {
    for (const { offset } of parts) this.transcript?.wanted[isWanted ? "add" : "delete"](offset);
    this.#fill();
  }

  async #fill() {
    const transcript = this.transcript;
    const item = transcript?.wanted.size && transcript.items.find(({ offset, leftOut }) => leftOut && transcript.wanted.has(offset));
    if (!item || this.#isFilling || !this.isAttached) return;
    this.#isFilling = true;
    try {
      await transcript.fill(item.offset);
    } catch (error) {
      if (error instanceof Lost) return;
      transcript.wanted.delete(item.offset);
      report(error);
    } finally {
      this.#isFilling = false;
      changed();
    }
    this.#fill();
  }

  /** @param {Info} info */
  learn(info) {
    // It was being read from the disk, and now a process holds it: attach there.
    if (info.isServed && info.isReadFromDisk) this.detached();
    this.info = info;
  }

  /** @param {Call} call */
  receive(call) {
    if (call.method === "_raxol/session.epoch") {
      this.#epoch = call.params.epoch;
    } else if (call.method === "_raxol/session.closed") {
      if (Object.hasOwn(ENDINGS, call.params.reason)) this.#fail(ENDINGS[call.params.reason]);
      this.detached();
    } else if (call.method === "_rejoin/items") {
      if (call.params.attach === this.#attach) this.#change(call.params);
    } else if (call.method === "_raxol/session.record") {
      this.#follow(call.params.kind, call.params.payload ?? {});
    } else if (call.method === "session/update") {
      this.#follow("session_update", call.params.update);
    }
  }

  /** @param {Json} news */
  #change(news) {
    if (news.error) return this.#fail(news.error);
    this.transcript ??= new Transcript(this.id, news.from);
    if (news.from !== this.transcript.next) return this.detached();
    const hasNewTurn = news.lastTurn > this.lastTurn;
    this.transcript.receive(news);
    const prompted = news.changes.filter((/** @type {Json} */ { type }) => type === "user").map((/** @type {Json} */ { turnId }) => turnId);
    this.outbox.settle((turn) => prompted.includes(turn));
    if (hasNewTurn) this.#readQueue();
    for (const { type, data } of news.changes) if (type === "tool") for (const question of openQuestions(this.id)) question.callChanged(data.toolCallId);
    this.#fill();
  }

  /** @param {string} kind @param {Json} payload */
  #follow(kind, payload) {
    for (const question of questions.values()) if (question.sessionId === this.id) question.follow(kind, payload);
    if (kind === "turn_completed") this.stop.turnEnded(payload);
    if (kind === "session_settings") this.settings = payload;
    if (payload.sessionUpdate === "config_option_update") this.settings.configOptions = payload.configOptions;
    if (payload.sessionUpdate === "current_mode_update" && this.settings.modes) this.settings.modes.currentModeId = payload.currentModeId;
    if (this.info && kind === "turn_started" && !payload.withdrawn) this.info.state = "running";
    if (this.info && kind === "turn_completed" && !payload.notRun) this.info.state = "idle";
    this.queue.follow(kind, payload);
    if (kind.startsWith("turn_")) this.#readQueue();
  }

  /** @param {Parameters<Outbox["add"]>[0]} content */
  prompt(content) {
    this.outbox.add(content);
    this.flush();
  }

  /** @param {number} turn */
  withdraw(turn) {
    attempt(() => this.queue.withdraw(turn));
  }

  /** Sends a prompt that waits into the running turn. @param {Waiting} waiting */
  steerWith({ turnId, text }) {
    if (this.outbox.prompts.some(({ source }) => source?.turnId === turnId)) return;
    this.prompt({ text, steers: true, source: { turnId, after: this.transcript?.next ?? 1 } });
  }

  /** Opens a fork. @param {number} [turn] The last one that it has, or all. */
  async fork(turn) {
    const [what, from] = [`${this.id} ${turn}`, location.hash];
    forkKeys.set(what, forkKeys.get(what) ?? newKey());
    const { sessionId } = await link.request("session/fork", { sessionId: this.id }, { turn, retryKey: forkKeys.get(what), historyPolicy: "tip" });
    forkKeys.delete(what);
    if (location.hash === from) location.hash = `#/s/${sessionId}`;
  }

  /** @param {Prompt} prompt */
  retry(prompt) {
    this.outbox.retry(prompt);
    this.flush();
  }

  /** Stops the turns that the page knows of, and the prompts that were to follow them. */
  cancel() {
    this.stop.add(this.lastTurn);
    this.outbox.hold("you tapped Stop.");
    this.flush();
  }

  /** The new value is shown when the journal has it. @param {string} method @param {object} params */
  set(method, params) {
    attempt(() => link.request(method, { sessionId: this.id, ...params }));
  }
}
