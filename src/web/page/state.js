// What every part of the page shares: the link, and the call that draws the page again.

import { Link, Lost } from "./link.js";

export const link = new Link();

/** @typedef {{text: string, sessionId?: string, subject?: string, isFailure?: boolean}} Notice */

const MOST_NOTICES = 64;
const STALE_MS = 60 * 60 * 1000;

export const screen = {
  draw() {},
  /** What did not go as the user meant, until it is dismissed. @type {Notice[]} */
  notices: [],
};

let isScheduled = false;

export function changed() {
  if (isScheduled) return;
  isScheduled = true;
  requestAnimationFrame(() => {
    isScheduled = false;
    screen.draw();
  });
}

/** @param {unknown} error */
export const reasonOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} text @param {string} [sessionId] @param {string} [subject] The command or question that it is about. */
export function tell(text, sessionId, subject) {
  const others = screen.notices.filter((other) => other.text !== text || other.sessionId !== sessionId || other.subject !== subject);
  screen.notices = [...others, { text, sessionId, subject }].slice(-MOST_NOTICES);
  changed();
}

export function dropFailures() {
  screen.notices = screen.notices.filter(({ isFailure }) => !isFailure);
  changed();
}

/** Shows why an action of the user's failed, until another works or the user goes elsewhere. @param {unknown} error */
export function report(error) {
  dropFailures();
  screen.notices.push({ text: reasonOf(error), isFailure: true });
}

/** Does something for the user, and reports it if that fails. @param {() => Promise<unknown>} action */
export const attempt = (action) => action().then(dropFailures, report);

/** For work that starts again with the next connection. @param {unknown} error */
export function reportUnlessLost(error) {
  if (!(error instanceof Lost)) report(error);
}

/** @param {"approve" | "control"} scope */
export const may = (scope) => ["control", scope].includes(link.identity?.scope ?? "");

/** Whether the user may have forgotten a tap of that time, so that it must not take effect by itself. @param {number} at */
export const isStale = (at) => Date.now() - at > STALE_MS;

/** @param {string} actor */
export function nameOf(actor) {
  if (actor === link.identity?.actor) return "you";
  return actor === "local" ? "the local user" : actor.replace(/^device:/, "").replace(/^guest:(.*)/, "$1 (guest)");
}

export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
