// What the address names, and where the reader was at each step of the browser's history.

import { newKey } from "./state.js";
import { tab } from "./storage.js";

/** @typedef {{offset: number, text: string}} Match A record, and the text that was searched for. */
/** @typedef {{offset: number, top: number, match?: {offset: number, position: number}}} Place An item, or 0 for the end, and how far below the screen's top it began. */

const MOST_PLACES = 100;

/** @type {Map<string, Place>} */
const places = new Map(tab.get("places") ?? []);
addEventListener("pagehide", () => tab.set("places", [...places].slice(-MOST_PLACES)));

/** @param {string} sessionId @param {Match} match */
export const addressOf = (sessionId, { offset, text }) => `#/s/${sessionId}/${offset}?${new URLSearchParams({ q: text })}`;

export function currentRoute() {
  if (!history.state?.step) history.replaceState({ step: newKey() }, "");
  /** @type {string} */
  const step = history.state.step;
  const [, id, offset, query] = /^#\/s\/([\w-]+)(?:\/(\d+)(\?.*)?)?$/.exec(location.hash) ?? [];
  return {
    step,
    sessionId: /** @type {string | undefined} */ (id),
    match: offset ? { offset: Number(offset), text: new URLSearchParams(query).get("q") ?? "" } : null,
    place: places.get(step),
    /** @param {Place} place */
    remember(place) {
      places.delete(step);
      places.set(step, place);
      if (places.size > MOST_PLACES) places.delete([...places.keys()][0]);
    },
  };
}

/** @typedef {ReturnType<typeof currentRoute>} Route */
