// The page's start: it takes a code or a token from the address, and shows what the address names.

import { catalogue, keepCopies, linkChanged, receive, show } from "./catalogue.js";
import { copyOf, keep } from "./copies.js";
import { openQuestions, restoreQuestions } from "./questions.js";
import { currentRoute } from "./route.js";
import { noteShown } from "./seen.js";
import { changed, dropFailures, link, screen } from "./state.js";
import { code, device, share, shareAtAddress, tab } from "./storage.js";
import { h, render } from "./vendor/preact/preact.mjs";
import { keepFocus } from "./views/focus.js";
import { Home, Sidebar } from "./views/home.js";
import { Shortcuts } from "./views/keys.js";
import { Pairing } from "./views/pairing.js";
import { Empty, Notices, titleOf } from "./views/parts.js";
import { SessionView } from "./views/session.js";
import { checkPositions } from "./views/taps.js";

/** @type {string | null} */
const token = share ?? device.get("token");
let route = currentRoute();
let unusedCode = code;

function navigate() {
  if (/^#(pair|share)=/.test(location.hash) || shareAtAddress() !== share) return location.reload();
  dropFailures();
  route = currentRoute();
  const { sessionId, place, match } = route;
  show(share ? share.split(".")[1] : sessionId, (place ?? match)?.offset ?? 0);
  changed();
}

/** Leaves nothing of the sessions in the browser. The dead token stays, so that a reload says again what has happened. */
function forgetAll() {
  tab.clear("share", "code");
  // Another tab may have paired anew.
  if (device.get("token") === (share ? null : token)) device.clear("token");
}

function App() {
  if (share && link.status === "denied") {
    const ended = h(Empty, { icon: "lock", title: "This link has ended", level: "h1" }, "It has expired or was revoked. Ask for a new one.");
    return h("main", { class: "alone" }, h("div", { class: "ended" }, ended, device.get("token") && h("a", { href: "#/" }, "Your own sessions")));
  }
  if (!token || link.status === "denied") return h(Pairing, { code: unusedCode ?? "", wasRevoked: Boolean(token) });
  const session = catalogue.inView;
  const page = session ? h(SessionView, { key: route.step, session, route, isGuest: Boolean(share) }) : h(Home, null);
  return h("div", { class: "layout" }, session && !share && h(Sidebar, null), page, h(Notices, null), !share && h(Shortcuts, null));
}

screen.draw = () => {
  const name = catalogue.inView?.info ? `${titleOf(catalogue.inView.info)} · rejoin` : "rejoin";
  const waiting = openQuestions().length;
  document.title = link.status === "denied" ? "rejoin" : waiting ? `(${waiting}) ${name}` : name;
  render(h(App, null), /** @type {HTMLElement} */ (document.getElementById("app")));
  checkPositions();
  keepFocus();
  const shown = catalogue.inView;
  if (shown?.info && shown.hasHistory && shown.isAttached) noteShown(shown.info);
};
link.onCall = receive;
link.onStatus = () => {
  if (link.isLive) {
    keep("identity", link.identity);
    dropFailures();
    // This browser is paired already.
    tab.set("code", (unusedCode = null));
  }
  if (link.status === "denied") forgetAll();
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
  // Browsers offer this only on loopback, and over TLS with a certificate that they trust.
  if (!(await navigator.serviceWorker?.register("offline.js").catch(console.warn))) return;
  const files = new Set([".", ...performance.getEntriesByType("resource").map(({ name }) => name)]);
  (await navigator.serviceWorker.ready).active?.postMessage([...files]);
});
