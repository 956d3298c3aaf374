// Small pieces that several views share.

import { catalogue } from "../catalogue.js";
import { changed, link, screen } from "../state.js";
import { Component, h } from "../vendor/preact/preact.mjs";
import { Exact } from "./text.js";

/** @import {ComponentChildren} from "../vendor/preact/preact.mjs" */
/** @import {Info} from "../session.js" */
/** @import {Notice} from "../state.js" */

const ICONS = {
  back: "M15 5l-7 7 7 7",
  more: "M9 6l6 6-6 6",
  down: "M12 5v14M6 13l6 6 6-6",
  send: "M12 19V5M6 11l6-6 6 6",
  stop: "M7 7h10v10H7z",
  plus: "M12 5v14M5 12h14",
  check: "M5 12.5l4.5 4.5L19 7.5",
  cross: "M6 6l12 12M18 6L6 18",
  dash: "M7 12h10",
  ring: "M12 5a7 7 0 1 0 0 14 7 7 0 0 0 0-14",
  busy: "M12 5a7 7 0 1 0 7 7",
  fork: "M7 4v16M17 4v3c0 6-10 4-10 10",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14M16 16l4 4",
  folder: "M3 6h7l2 2h9v11H3z",
  lock: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
  alert: "M12 4l9 16H3zM12 10v4M12 17v.1",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  dots: "M5 11.5v1M12 11.5v1M19 11.5v1",
  photo: "M4 5h16v14H4zM4 16l5-5 4 4 2-2 5 5M15.5 9v.1",
  chat: "M4 5h16v11H10l-4 4v-4H4z",
};
/** @typedef {keyof typeof ICONS} IconName */

/** @param {{name: IconName}} props */
export const Icon = ({ name }) => h("svg", { class: `icon ${name}`, viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));

/** @param {{icon: IconName, title: string, level?: "h1" | "h2", children?: ComponentChildren}} props */
export const Empty = ({ icon, title, level = "h2", children }) =>
  h("div", { class: "empty" }, h(Icon, { name: icon }), h(level, null, title), h("p", null, children));

/** @param {{label: string}} props */
export const Loading = ({ label }) => h("p", { class: "loading", role: "status" }, h(Icon, { name: "busy" }), label);

/** @param {{isLive?: boolean, isReadOnly?: boolean}} props */
export function Liveness({ isLive = link.isLive, isReadOnly }) {
  if (isLive && isReadOnly) return h("span", { class: "liveness still", role: "status" }, "Read only");
  const [kind, words] = isLive ? ["live", "Live"] : link.status === "offline" ? ["offline", "Offline"] : ["connecting", "Connecting"];
  return h("span", { class: `liveness ${kind}`, role: "status" }, words);
}

/** It lies over the list's top margin, so that its coming and going moves nothing. */
export function OfflineBanner() {
  const retry = h("button", { class: "plain", onClick: () => link.reconnect() }, "Try now");
  return h("div", { class: "overlay" }, link.status === "offline" && h("div", { class: "banner" }, h("span", null, "Not live. What you send waits."), retry));
}

export function Notices() {
  const toast = (/** @type {Notice} */ notice) => {
    const dismiss = () => {
      screen.notices = screen.notices.filter((other) => other !== notice);
      changed();
    };
    const { text, sessionId, subject } = notice;
    const info = sessionId && sessionId !== catalogue.inView?.id && infoOf(sessionId);
    const words = h("div", null, h("p", null, text), subject && h("p", { class: "subject" }, h(Exact, { text: subject })), info && h("p", { class: "subject" }, `In “${titleOf(info)}”`));
    return h("div", { class: "toast", role: "alert" }, words, h("button", { class: "round", "aria-label": "Dismiss", onClick: dismiss }, h(Icon, { name: "cross" })));
  };
  return screen.notices.length ? h("div", { class: "notices" }, screen.notices.map(toast)) : null;
}

/**
 * Shows data that a view cannot draw as it came, so that one odd record spoils nothing else.
 * @extends {Component<{data: unknown, children?: ComponentChildren}, {hasFailed?: boolean}>}
 */
export class Guard extends Component {
  componentDidCatch() {
    this.setState({ hasFailed: true });
  }

  render() {
    return this.state.hasFailed ? h("pre", { class: "code" }, JSON.stringify(this.props.data, null, 2)) : this.props.children;
  }
}

/** @param {{title?: string}} info */
export const titleOf = ({ title }) => title || "Untitled session";

/** A folder's name, with as much of its path as tells it from the other sessions' folders. @param {string | null | undefined} cwd */
export function projectOf(cwd) {
  if (!cwd) return "No folder";
  const known = [...(catalogue.sessions ?? []), ...(catalogue.archive?.sessions ?? []), ...catalogue.agents];
  const others = [...new Set(known.map((other) => other.cwd))].filter((other) => other && other !== cwd);
  const parts = cwd.split("/").filter(Boolean);
  const ends = parts.map((_, count) => parts.slice(-1 - count).join("/"));
  return ends.find((end) => !others.some((other) => other?.endsWith(`/${end}`))) ?? cwd;
}

/** @param {Info | null | undefined} info */
export const placeOf = (info) => (info ? [projectOf(info.cwd), info.agent].filter(Boolean).join(" · ") : "");

/** @param {string} sessionId */
export const infoOf = (sessionId) => catalogue.sessions?.find((info) => info.sessionId === sessionId);

/** Names a card's session, and leads there. @param {{sessionId: string}} props */
export function Origin({ sessionId }) {
  const info = infoOf(sessionId);
  const words = h("span", { class: "titles" }, h("b", null, info ? titleOf(info) : "Session"), h("small", null, placeOf(info) || sessionId));
  return h("a", { class: "origin", href: `#/s/${sessionId}` }, words, h(Icon, { name: "more" }));
}

/** @param {number} ts */
export function ago(ts) {
  const minutes = Math.floor((Date.now() - ts) / 60_000);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes} min`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h`;
  return new Date(ts).toLocaleDateString([], { month: "short", day: "numeric" });
}
