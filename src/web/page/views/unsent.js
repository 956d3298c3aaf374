// What has been sent to a session and has not taken effect: a Stop, the server's queue, and prompts that the server does not have yet.

import { may, nameOf } from "../state.js";
import { Fragment, h } from "../vendor/preact/preact.mjs";
import { GuardedRow } from "./actions.js";

/** @import {Prompt} from "../outbox.js" */
/** @import {Waiting} from "../queue.js" */
/** @import {Session} from "../session.js" */
/** @typedef {Record<string, () => void>} Acts By their labels. */

const PLACES = { in_order: "Queued", steering: "Steering", next: "Runs next: the agent did not take it" };

/** @param {Acts} acts */
function buttons(acts) {
  const choices = Object.entries(acts).map(([label, act]) => ({ label, act, look: "plain" }));
  return choices.length > 0 && h(GuardedRow, { kind: "row", meaning: Object.keys(acts).join(), draw: (button) => choices.map(button) });
}

/** @param {Session} session @param {Prompt} prompt @returns {[string, Acts]} */
function stateOf(session, prompt) {
  const discard = { Discard: () => session.outbox.discard(prompt) };
  if (prompt.failure) {
    const words = `${prompt.wasSent ? "May not have arrived" : "Not sent"}: ${prompt.failure}`;
    return [words, session.failure ? discard : { "Send now": () => session.retry(prompt), ...discard }];
  }
  return session.isAttached ? ["Sending", {}] : ["Waiting for the server", prompt.wasSent ? {} : discard];
}

/** It lies outside the conversation, where a live answer would move its buttons all the time. @param {{session: Session, onSteer: () => void}} props */
export function Queued({ session, onSteer }) {
  const row = (/** @type {Waiting} */ waiting) => {
    const { turnId, actor, text, place } = waiting;
    const steer = () => {
      session.steerWith(waiting);
      onSteer();
    };
    /** @type {Acts} */
    const acts = { ...(place === "in_order" && { "Steer now": steer }), Withdraw: () => session.withdraw(turnId) };
    const name = nameOf(actor);
    const words = h("div", null, h("p", { class: "verbatim" }, text), h("small", null, name === "you" ? PLACES[place] : `${PLACES[place]} · ${name}`));
    return h("li", { key: turnId }, words, may("control") && session.isAttached && buttons(acts));
  };
  return session.waiting.length ? h("div", { class: "scroller queue", tabIndex: 0, role: "region", "aria-label": "Queue" }, h("ul", null, session.waiting.map(row))) : null;
}

/** @param {{session: Session}} props */
export function Unsent({ session }) {
  const stop = session.stop.waiting;
  const stopping = h("span", { role: "status" }, stop && !session.isAttached ? "Your Stop waits for the server" : "Stopping");
  const own = (/** @type {Prompt} */ prompt) => {
    const lines = [prompt.text, ...(prompt.attachments ?? []).map(({ type }) => (type === "image" ? "[photo]" : "[attachment]"))];
    const [words, acts] = stateOf(session, prompt);
    const text = h("div", { class: "bubble" }, h("p", { class: "verbatim" }, lines.filter(Boolean).join("\n")));
    return h("div", { key: prompt.key, class: "prompt unsent" }, text, h("small", null, words), buttons(acts));
  };
  const takeBack = stop && !stop.wasSent && buttons({ "Take back": () => session.stop.discard() });
  return h(Fragment, null, session.isStopping && h("div", { class: "stopping" }, stopping, takeBack), session.outbox.prompts.map(own));
}
