// The service worker: it lets the page open with no network. No session's content passes through it.

const worker = /** @type {ServiceWorkerGlobalScope} */ (/** @type {unknown} */ (self));
const CACHE = "page";

worker.addEventListener("install", () => worker.skipWaiting());

// The page names its files once they have all loaded, so the copy is of one release.
worker.addEventListener("message", (event) => {
  event.waitUntil(caches.open(CACHE).then((cache) => cache.addAll(event.data)));
});

worker.addEventListener("fetch", (event) => {
  const stored = async () => (await caches.match(event.request)) ?? Response.error();
  // A proxy answers 502 for a server that is down.
  event.respondWith(fetch(event.request).then((answer) => (answer.status < 500 ? answer : stored()), stored));
});
