// The list of sessions, and which of them the page follows: the one in view, and all that may ask something.

import { Refused } from "./link.js";
import { ask, questionsOf, withdraw } from "./questions.js";
import { Session } from "./session.js";
import { changed, link, reasonOf } from "./state.js";

/** @import {Call} from "./link.js" */
/** @import {Info} from "./session.js" */

const POLL_MS = 1_000;
/** A connection may use 64 sessions. */
const MOST_FOLLOWED = 48;
const NOT_OFFERED = { code: -32601, message: "this page does not offer that" };

export const catalogue = {
  /** @type {Info[] | null} */
  sessions: null,
  /** @type {{agent: string, cwd: string}[]} */
  agents: [],
  hasMore: false,
  pages: 1,
  failure: "",
  /** @type {Map<string, Session>} */
  followed: new Map(),
  /** @type {Session | null} */
  inView: null,
};

/** @type {string | undefined} */
let known;
let isPolling = false;

/** @param {string} id */
function follow(id) {
  const session = catalogue.followed.get(id) ?? new Session(id);
  catalogue.followed.set(id, session);
  session.attach();
  return session;
}

/** @param {string | undefined} id */
export function show(id) {
  catalogue.inView = id ? follow(id) : null;
  catalogue.inView?.wantHistory();
  poll();
}

export function listMore() {
  catalogue.pages += 1;
  known = undefined;
  poll();
}

async function list() {
  let page = await link.request("_rejoin/sessions", { known });
  if (!page.sessions) return;
  const { sessions, agents, tag } = page;
  for (let count = 1; count < catalogue.pages && page.nextCursor; count += 1) {
    page = await link.request("_rejoin/sessions", { cursor: page.nextCursor });
    sessions.push(...page.sessions);
  }
  known = tag;
  const distinct = new Map(sessions.map((/** @type {Info} */ info) => [info.sessionId, info]));
  Object.assign(catalogue, { sessions: [...distinct.values()], agents, hasMore: Boolean(page.nextCursor) });
}

function chooseFollowed() {
  // A form does not show in a session's state, so running sessions are followed too, after those that wait.
  const busy = ["waiting_for_approval", "running"].flatMap((state) => catalogue.sessions?.filter((info) => info.state === state) ?? []);
  const wanted = new Set(busy.filter((info) => info.isServed).slice(0, MOST_FOLLOWED).map((info) => info.sessionId));
  for (const session of catalogue.followed.values()) {
    const isOwed = session.outbox.prompts.some((prompt) => !prompt.failure) || questionsOf(session.id).length > 0;
    if (session === catalogue.inView || (isOwed && !session.failure)) wanted.add(session.id);
    if (wanted.has(session.id)) continue;
    session.leave();
    catalogue.followed.delete(session.id);
  }
  wanted.forEach(follow);
}

async function poll() {
  if (isPolling || !link.isLive) return;
  isPolling = true;
  try {
    const session = catalogue.inView;
    // Its attach says what is wrong with a session that has no entry.
    if (session && !session.failure) await link.request("_rejoin/session.info", { sessionId: session.id }).then((info) => session.learn(info), () => {});
    if (link.identity?.kind === "device") await list();
    catalogue.failure = "";
  } catch (error) {
    if (error instanceof Refused) catalogue.failure = reasonOf(error);
  }
  isPolling = false;
  chooseFollowed();
  changed();
}

/** @param {Call} call */
export function receive(call) {
  const session = catalogue.followed.get(call.params?.sessionId);
  if (call.method === "session/request_permission" || call.method === "elicitation/create") {
    // One that is left unanswered stays open for other clients.
    if (session) ask(call);
    session?.wantHistory();
  } else if (call.id !== undefined) {
    link.send({ id: call.id, error: NOT_OFFERED });
  } else if (call.method === "$/cancel_request") {
    withdraw(call.params.requestId);
  } else if (call.method === "_rejoin/revoked") {
    link.reconnect();
  } else {
    session?.receive(call);
  }
  changed();
}

export function linkChanged() {
  for (const session of catalogue.followed.values()) {
    if (link.isLive) session.attach();
    else session.detached();
  }
  poll();
}

setInterval(poll, POLL_MS);
