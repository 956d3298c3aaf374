// Which turns have ended without this browser showing them.

import { Slot, own } from "./storage.js";

/** @import {Info} from "./session.js" */
/** @typedef {{since: number, turns: Record<string, number>}} Seen What was last updated before `since` counts as seen. */

const MOST_SESSIONS = 1_000;

/** @returns {Slot<Seen>} */
const slot = () => new Slot(own(), "seen");

/** @returns {(info: Info) => boolean} */
export function unseen() {
  const { since = Infinity, turns = {} } = slot().value ?? {};
  return ({ sessionId, state, lastTurn, updated }) => state === "idle" && (sessionId in turns ? lastTurn > turns[sessionId] : lastTurn > 0 && updated > since);
}

/** @param {Info[]} infos @param {(info: Info) => boolean} isNews */
function note(infos, isNews) {
  const { since, turns } = slot().value ?? { since: Math.max(0, ...infos.map(({ updated }) => updated)), turns: {} };
  const news = infos.filter(isNews).map(({ sessionId, state, lastTurn }) => [sessionId, state === "idle" ? lastTurn : lastTurn - 1]);
  if (slot().value && news.every(([id, turn]) => turns[id] === turn)) return;
  slot().value = { since, turns: Object.fromEntries([...Object.entries(turns), ...news].slice(-MOST_SESSIONS)) };
}

/** What had ended when this browser first listed it is no news, whatever happens to the session later. @param {Info[]} infos */
export function noteListed(infos) {
  const seen = slot().value;
  note(infos, ({ sessionId, updated }) => !seen || (!(sessionId in seen.turns) && updated <= seen.since));
}

/** @param {Info} info */
export function noteShown(info) {
  if (slot().value) note([info], () => true);
}
