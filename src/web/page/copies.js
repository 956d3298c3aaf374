// What the page last showed, kept in the browser for a start with no server.

import { link } from "./state.js";
import { own } from "./storage.js";

const MOST_SESSIONS = 5;
/** Of one session's items. Copies must leave room for drafts and unsent prompts. */
export const COPY_BYTES = 192 * 1024;

/** @param {string} name */
export const copyOf = (name) => own().get(`copy/${name}`);

/** @param {string} name @param {unknown} value `null` removes it. */
export function keep(name, value) {
  if (link.status !== "denied" || value === null) own().set(`copy/${name}`, value);
}

/** The least recently shown makes room. @param {string} id @param {unknown} value */
export function keepSession(id, value) {
  const recent = [id, ...(copyOf("recent") ?? []).filter((/** @type {string} */ other) => other !== id)];
  for (const other of recent.splice(MOST_SESSIONS)) keep(`session/${other}`, null);
  keep("recent", recent);
  keep(`session/${id}`, value);
}
