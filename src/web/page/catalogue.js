// The list of sessions, and which of them the page follows: the one in view, all that ask something,
// and all for which something waits to be sent.

import { copyOf, keep } from "./copies.js";
import { dropDraft, sessionsWithDrafts } from "./drafts.js";
import { NOT_FOUND, Refused } from "./link.js";
import { sessionsWithPrompts } from "./outbox.js";
import { ask, openQuestions } from "./questions.js";
import { noteListed } from "./seen.js";
import { Session } from "./session.js";
import { changed, link, reasonOf, reportUnlessLost } from "./state.js";
import { sessionsWithStops } from "./stop.js";
import { share } from "./storage.js";

/** @import {Call} from "./link.js" */
/** @import {Info} from "./session.js" */

/** @typedef {{sessions: Info[] | null, hasMore: boolean, pages: number}} Listing */

/** Changes that come closer together than this are read together. */
const GATHER_MS = 100;
/** How soon a failed attach is tried again. */
const RETRY_MS = 1_000;
/** A process with no door sends the server no feed, so its sessions are seen only by listing again. */
const RELIST_MS = 15_000;
const COPIED_ENTRIES = 100;
const NOT_OFFERED = { code: -32601, message: "this page does not offer that" };

export const catalogue = {
  /** @type {Info[] | null} */
  sessions: null,
  /** Where a session can be started. @type {{agent: string, cwd: string}[]} */
  agents: [],
  hasMore: false,
  pages: 1,
  /** While it is shown. @type {Listing | null} */
  archive: null,
  failure: "",
  /** @type {Map<string, Session>} */
  followed: new Map(),
  /** @type {Session | null} */
  inView: null,
};

/** @type {string | undefined} */
let known;
/** @type {string | undefined} */
let shownId;
/** The sessions whose entries are to be read again, or null for all of them. @type {Set<string> | null} */
let stale = null;
let isRefreshing = false;

/** @param {string} id */
function follow(id) {
  const session = catalogue.followed.get(id) ?? new Session(id);
  catalogue.followed.set(id, session);
  session.setBackground(id !== shownId);
  session.attach();
  session.flush();
  return session;
}

/** @param {string | undefined} id @param {number} record The one to open at, or 0 for the end. */
export function show(id, record) {
  // The session that is left may be in the list only for its draft.
  const ids = [shownId, id].filter((one) => one !== undefined);
  shownId = id;
  catalogue.inView = id ? follow(id) : null;
  catalogue.inView?.open(record);
  if (link.status === "offline") useCopies();
  chooseFollowed();
  refresh(ids);
}

function useCopies() {
  catalogue.sessions ??= copyOf("sessions");
  catalogue.inView?.useCopy();
}

export function keepCopies() {
  if (catalogue.sessions) keep("sessions", catalogue.sessions.slice(0, COPIED_ENTRIES));
  catalogue.inView?.keepCopy();
}

/** @param {Listing} listing */
export function listMore(listing) {
  listing.pages += 1;
  known = undefined;
  refresh(null);
}

/** @param {boolean} isShown */
export function showArchive(isShown) {
  catalogue.archive = isShown ? { sessions: null, hasMore: false, pages: 1 } : null;
  changed();
  if (isShown) refresh(null);
}

/** Reads every page that is shown. @param {Listing} listing @param {object} params */
async function read(listing, params) {
  const first = await link.request("_rejoin/sessions", params);
  if (!first.sessions) return first;
  let [page, sessions] = [first, first.sessions];
  for (let count = 1; count < listing.pages && page.nextCursor; count += 1) {
    page = await link.request("_rejoin/sessions", { ...params, known: undefined, cursor: page.nextCursor });
    sessions = sessions.concat(page.sessions);
  }
  const distinct = new Map(sessions.map((/** @type {Info} */ info) => [info.sessionId, info]));
  Object.assign(listing, { sessions: [...distinct.values()], hasMore: Boolean(page.nextCursor) });
  return first;
}

async function list() {
  // The tag covers only the first page.
  ({ tag: known } = await read(catalogue, { known: catalogue.pages === 1 ? known : undefined }));
  // The server lists no session before its first prompt.
  const isMissing = (/** @type {string} */ id) => !catalogue.sessions?.some(({ sessionId }) => sessionId === id);
  await Promise.all(sessionsWithDrafts().filter(isMissing).map(update));
  noteListed(catalogue.sessions ?? []);
  if (catalogue.archive) await read(catalogue.archive, { archived: true });
}

function chooseFollowed() {
  const waiting = catalogue.sessions?.filter((info) => info.isServed && info.state === "waiting_for_approval") ?? [];
  const owed = [...sessionsWithStops(), ...openQuestions().map(({ sessionId }) => sessionId), ...sessionsWithPrompts()];
  const unstored = [...catalogue.followed.values()].filter(({ outbox, stop }) => outbox.prompts.length || stop.waiting).map(({ id }) => id);
  // A guest has one session, whatever else this browser has stored.
  const wanted = new Set(share ? [] : [...owed, ...unstored, ...waiting.map((info) => info.sessionId)]);
  if (catalogue.inView) wanted.add(catalogue.inView.id);
  for (const session of catalogue.followed.values()) {
    if (wanted.has(session.id)) continue;
    session.leave();
    catalogue.followed.delete(session.id);
  }
  for (const session of [...wanted].map(follow)) {
    const info = session === catalogue.inView ? null : catalogue.sessions?.find(({ sessionId }) => sessionId === session.id);
    if (info) session.learn({ ...info, isReadFromDisk: false });
  }
}

/** @param {Listing} listing @param {string} sessionId @param {Info | null} info Null if it is not to be there. */
function place(listing, sessionId, info) {
  const { sessions, hasMore } = listing;
  if (!sessions) return;
  const others = sessions.filter((other) => other.sessionId !== sessionId);
  // A damaged session has no time, and keeps the place that it had.
  const isInReach = (/** @type {Info} */ { updated, state }) =>
    !hasMore || others.length < sessions.length || state === "waiting_for_approval" || sessions.some((other) => other.updated && other.updated <= updated);
  listing.sessions = info && isInReach(info) ? [info, ...others] : others;
}

/** Reads one session's entry, and puts it in its place in the list. @param {string} sessionId */
async function update(sessionId) {
  /** @type {Info | null} */
  const info = await link.request("_rejoin/session.info", { sessionId }).catch((error) => {
    if (error instanceof Refused && error.code === NOT_FOUND) dropDraft(sessionId);
    // The attach of the session in view says what is wrong with it.
    if (error instanceof Refused && (error.code === NOT_FOUND || sessionId === shownId)) return null;
    throw error;
  });
  if (info) catalogue.followed.get(sessionId)?.learn({ ...info });
  const hasDraft = !info?.isArchived && sessionsWithDrafts().includes(sessionId);
  place(catalogue, sessionId, info?.isListed || hasDraft ? info : null);
  if (catalogue.archive) place(catalogue.archive, sessionId, info?.isArchived ? info : null);
  known = undefined;
}

/** One read runs at a time, so an older entry never replaces a newer one. @param {string[] | null} ids Null for all. */
async function refresh(ids) {
  stale = stale && ids && new Set([...stale, ...ids]);
  if (isRefreshing) return;
  isRefreshing = true;
  while (link.isLive && stale?.size !== 0) {
    const due = catalogue.failure ? null : stale;
    stale = new Set();
    try {
      // The list does not say which attaches are to the disk, and may lack the session in view.
      const inDoubt = [...catalogue.followed.values()].filter(({ id, info }) => id === shownId || !info?.isServed).map(({ id }) => id);
      await Promise.all([...(due ?? inDoubt)].map(update));
      if (!due && link.identity?.kind === "device") await list();
      catalogue.failure = "";
    } catch (error) {
      if (error instanceof Refused) catalogue.failure = reasonOf(error);
    }
    chooseFollowed();
    changed();
    await new Promise((resolve) => setTimeout(resolve, GATHER_MS));
  }
  isRefreshing = false;
}

/** @param {Call} call */
export function receive(call) {
  const session = catalogue.followed.get(call.params?.sessionId);
  if (call.method === "session/request_permission" || call.method === "elicitation/create") {
    // One that is left unanswered stays open for other clients.
    if (session) ask(call);
  } else if (call.id !== undefined) {
    link.send({ id: call.id, error: NOT_OFFERED });
  } else if (call.method === "$/cancel_request") {
    const question = openQuestions().find(({ requestId }) => requestId === call.params.requestId);
    question?.withdrawn();
    if (question) catalogue.followed.get(question.sessionId)?.expectQuestions();
  } else if (call.method === "_rejoin/changed") {
    refresh(call.params.sessionIds);
  } else if (call.method === "_rejoin/revoked") {
    link.reconnect();
  } else {
    session?.receive(call);
  }
  changed();
}

export function linkChanged() {
  if (link.status === "offline") useCopies();
  for (const session of catalogue.followed.values()) {
    if (link.isLive) session.attach();
    else session.detached();
  }
  // A guest may watch only its own session. With none named, a device watches all.
  if (link.isLive) link.request("_rejoin/watch", { sessionId: link.identity?.sessionId ?? undefined }).catch(reportUnlessLost);
  refresh(null);
}

setInterval(() => refresh(null), RELIST_MS);
setInterval(() => {
  if (link.isLive) chooseFollowed();
  changed();
}, RETRY_MS);
