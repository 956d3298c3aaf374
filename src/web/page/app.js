// The page's start: it takes a code or a token from the address, and shows what the address names.

import { catalogue, keepCopies, linkChanged, receive, show } from "./catalogue.js";
import { copyOf, forgetCopies, keep } from "./copies.js";
import { openQuestions, restoreQuestions } from "./questions.js";
import { currentRoute } from "./route.js";
import { noteShown } from "./seen.js";
import { changed, link, screen } from "./state.js";
import { device, tab } from "./storage.js";
import { h, render } from "./vendor/preact/preact.mjs";
import { keepFocus } from "./views/focus.js";
import { Home, Sidebar } from "./views/home.js";
import { Shortcuts } from "./views/keys.js";
import { Pairing } from "./views/pairing.js";
import { Empty, Notices, titleOf } from "./views/parts.js";
import { SessionView } from "./views/session.js";
import { checkPositions } from "./views/taps.js";

const given = new URLSearchParams(location.hash.slice(1));
const code = given.get("pair");
if (code || given.has("share")) {
  tab.set("share", given.get("share"));
  if (given.has("share")) forgetCopies();
  // A secret does not stay in the address bar or the history.
  history.replaceState(null, "", location.pathname);
}
/** @type {string | null} */
const share = tab.get("share");
/** @type {string | null} */
const token = share ?? device.get("token");
let route = currentRoute();

function navigate() {
  if (/^#(pair|share)=/.test(location.hash)) return location.reload();
  route = currentRoute();
  const { sessionId, place, match } = route;
  show(share ? share.split(".")[1] : sessionId, (place ?? match)?.offset ?? 0);
  changed();
}

function App() {
  if (share && link.status === "denied") {
    return h("main", { class: "alone" }, h(Empty, { icon: "lock", title: "This link has ended", level: "h1" }, "It has expired or was revoked. Ask for a new one."));
  }
  if (!token || link.status === "denied") return h(Pairing, { code: code ?? "", wasRevoked: Boolean(token) });
  const session = catalogue.inView;
  const page = session ? h(SessionView, { key: route.step, session, route, isGuest: Boolean(share) }) : h(Home, null);
  return h("div", { class: "layout" }, session && !share && h(Sidebar, null), page, h(Notices, null), !share && h(Shortcuts, null));
}

screen.draw = () => {
  const name = catalogue.inView?.info ? `${titleOf(catalogue.inView.info)} · rejoin` : "rejoin";
  const waiting = openQuestions().length;
  document.title = waiting ? `(${waiting}) ${name}` : name;
  render(h(App, null), /** @type {HTMLElement} */ (document.getElementById("app")));
  checkPositions();
  keepFocus();
  const shown = catalogue.inView;
  if (shown?.info && shown.hasHistory && shown.isAttached) noteShown(shown.info);
};
link.onCall = receive;
link.onStatus = () => {
  if (link.isLive) keep("identity", link.identity);
  if (link.status === "denied") forgetCopies();
  linkChanged();
  changed();
};
link.identity = copyOf("identity");
addEventListener("hashchange", navigate);
addEventListener("pagehide", keepCopies);
document.addEventListener("visibilitychange", () => document.hidden && keepCopies());
addEventListener("storage", changed);
restoreQuestions();
navigate();
if (token) link.start(token);

addEventListener("load", async () => {
  // Browsers offer this only over TLS and on loopback.
  if (!navigator.serviceWorker) return;
  await navigator.serviceWorker.register("offline.js");
  const files = new Set([".", ...performance.getEntriesByType("resource").map(({ name }) => name)]);
  (await navigator.serviceWorker.ready).active?.postMessage([...files]);
});
