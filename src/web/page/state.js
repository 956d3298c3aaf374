// What every part of the page shares: the link, and the call that draws the page again.

import { Link, Lost } from "./link.js";

export const link = new Link();

export const screen = {
  draw() {},
  /** The last action that failed, until it is dismissed. */
  failure: "",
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

/** Shows why an action of the user's failed. @param {unknown} error */
export function report(error) {
  screen.failure = reasonOf(error);
  changed();
}

/** For work that starts again with the next connection. @param {unknown} error */
export function reportUnlessLost(error) {
  if (!(error instanceof Lost)) report(error);
}

/** @param {"approve" | "control"} scope */
export const may = (scope) => ["control", scope].includes(link.identity?.scope ?? "");

export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
