// The sessions by project, and the archived ones.

import { catalogue, listMore, showArchive } from "../catalogue.js";
import { sessionsWithDrafts } from "../drafts.js";
import { openQuestions } from "../questions.js";
import { unseen } from "../seen.js";
import { link } from "../state.js";
import { Fragment, h } from "../vendor/preact/preact.mjs";
import { showShortcuts } from "./keys.js";
import { Empty, Icon, Loading, ago, projectOf, titleOf } from "./parts.js";

/** @import {Info} from "../session.js" */

/** @type {Record<string, string>} */
const BADGES = { running: "Working", waiting_for_approval: "Needs you", damaged: "Damaged", failed: "Failed", agent_down: "Failed", orphaned: "Cut off" };

/** When each session and project had last been updated as it was first drawn, so that none moves under a finger. @type {Map<string, number>} */
const ranks = new Map();
document.addEventListener("visibilitychange", () => ranks.clear());

/** @param {Info[]} infos @param {(info: Info) => string} keyOf */
function inOrder(infos, keyOf) {
  for (const info of infos.toSorted((a, b) => b.updated - a.updated)) if (!ranks.has(keyOf(info))) ranks.set(keyOf(info), info.updated);
  return infos.toSorted((a, b) => Number(ranks.get(keyOf(b))) - Number(ranks.get(keyOf(a))) || keyOf(a).localeCompare(keyOf(b)));
}

/** @param {Info} info @param {boolean} isUnseen @param {boolean} hasDraft */
function row(info, isUnseen, hasDraft) {
  const state = openQuestions(info.sessionId).length ? "waiting_for_approval" : info.state === "idle" ? (info.outcome ?? "") : info.state;
  const isInView = catalogue.inView?.id === info.sessionId;
  const facts = [info.agent, info.updated ? ago(info.updated) : info.sessionId, info.queued && `${info.queued} queued`, info.parent && "fork", hasDraft && "draft"];
  const words = h("span", { class: "titles" }, h("b", null, titleOf(info)), h("small", null, facts.filter(Boolean).join(" · ")));
  const badge = BADGES[state] && h("span", { class: `badge ${state}` }, BADGES[state]);
  const dot = isUnseen && !isInView && h("span", { class: "news", role: "img", "aria-label": "Finished, not seen yet", title: "Finished, not seen yet" });
  return h("li", { key: info.sessionId }, h("a", { href: `#/s/${info.sessionId}`, "aria-current": isInView ? "page" : undefined }, words, badge, dot));
}

/** @param {Info[]} infos @param {(info: Info) => boolean} isUnseen */
function projects(infos, isUnseen) {
  const [sessions, drafted] = [inOrder(infos, ({ sessionId }) => sessionId), sessionsWithDrafts()];
  return [...new Set(inOrder(infos, ({ cwd }) => `in ${cwd}`).map(({ cwd }) => cwd))].map((cwd) => {
    const rows = sessions.filter((info) => info.cwd === cwd).map((info) => row(info, isUnseen(info), drafted.includes(info.sessionId)));
    return h("div", { key: cwd ?? "", class: "project" }, h("h3", { title: cwd }, h(Icon, { name: "folder" }), projectOf(cwd)), h("ul", { class: "list" }, rows));
  });
}

function Current() {
  const { sessions, failure } = catalogue;
  if (failure) return h(Empty, { icon: "alert", title: "The sessions cannot be listed" }, failure);
  if (!sessions && link.status === "offline") return h(Empty, { icon: "alert", title: "The server cannot be reached" }, "Is ", h("code", null, "rejoin web"), " running?");
  if (!sessions) return h(Loading, { label: "Loading sessions" });
  if (!sessions.length) {
    return h(Empty, { icon: "chat", title: "No sessions yet" }, "Put ", h("code", null, "rejoin run --"), " in front of your agent's command, and its sessions appear here.");
  }
  return h(Fragment, null, projects(sessions, unseen()), catalogue.hasMore && h("button", { onClick: () => listMore(catalogue) }, "Show older sessions"));
}

function Archived() {
  const { archive } = catalogue;
  if (!archive) return null;
  if (!archive.sessions) return h(Loading, { label: link.isLive ? "Loading archived sessions" : "Waiting for the server" });
  if (!archive.sessions.length) return h("p", { class: "calm" }, "No session is archived.");
  const more = archive.hasMore && h("button", { onClick: () => listMore(archive) }, "Show older archived sessions");
  return h("section", { class: "archive", "aria-label": "Archived sessions" }, projects(archive.sessions, () => false), more);
}

export function SessionList() {
  const isOpen = Boolean(catalogue.archive);
  const archived = h("button", { class: "plain", "aria-expanded": isOpen, onClick: () => showArchive(!isOpen) }, "Archived", h(Icon, { name: "more" }));
  const keys = h("button", { class: "plain keys", onClick: showShortcuts }, "Shortcuts");
  return h(Fragment, null, h(Current, null), h("div", { class: "heading" }, archived, keys), h(Archived, null));
}
