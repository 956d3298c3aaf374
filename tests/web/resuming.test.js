// Nothing is lost or doubled, however the link breaks.
import assert from "node:assert/strict";
import { test } from "node:test";
import { AGENT, PHONE, World, inspect, see, send, tap, texts } from "./world.js";

/** Breaks the socket once, at the first message that `isFatal`, which the server gets if `arrives`. */
function breakingAt(isFatal, arrives) {
  const link = { hasBroken: false };
  link.prepare = (page) =>
    page.routeWebSocket(/acp$/, (socket) => {
      const server = socket.connectToServer();
      socket.onMessage((text) => {
        if (link.hasBroken || !isFatal(JSON.parse(text))) return server.send(text);
        link.hasBroken = true;
        socket.onMessage(() => {});
        server.onMessage(() => socket.close());
        if (arrives) server.send(text);
        else socket.close();
      });
    });
  return link;
}

for (const arrives of [false, true]) {
  const when = arrives ? "just after" : "just before";

  test(`a prompt runs once if the link breaks ${when} it arrives`, async (t) => {
    const world = await World.start(t);
    const link = breakingAt((message) => message.method === "session/prompt", arrives);
    const page = await world.device(await world.session(), PHONE, link.prepare);
    await see(page, "Nothing here yet");
    await send(page, "one");
    await see(page, "echo: one");
    await send(page, "two");
    await see(page, "echo: two");
    assert.ok(link.hasBroken);
    assert.deepEqual(await texts(page, ".bubble, .answer"), ["one", "echo: one", "two", "echo: two"]);
  });

  test(`a tap answers its own question if the link breaks ${when} it arrives`, async (t) => {
    const world = await World.start(t);
    const id = await world.session();
    const link = breakingAt((message) => message.result?.outcome, arrives);
    const page = await world.device(id, PHONE, link.prepare);
    world.prompt(id, "go", { ask: { toolCallId: "a", title: "first" } }, { ask: { toolCallId: "b", title: "second" } });
    await tap(page, "Allow");
    await page.locator(".question", { hasText: "second" }).getByRole("button", { name: "Reject" }).click();
    await see(page, "chose no");
    assert.ok(link.hasBroken);
    assert.deepEqual(await texts(page, ".answer"), ["chose yes", "chose no"]);
  });
}

test("the page opens while its server is down, and goes on when it is back", async (t) => {
  const world = await World.start(t);
  const id = await world.session();
  await world.prompt(id, "before");
  const page = await world.device(id);
  await see(page, "echo: before");
  await page.waitForFunction(() => navigator.serviceWorker.controller);
  while (!(await page.evaluate(async () => Boolean(await caches.match("app.js")))));
  await world.killServer();
  await see(page, "Offline");
  await world.prompt(id, "meanwhile");
  await world.serve();
  await see(page, "echo: meanwhile");

  await world.killServer();
  await see(page, "Offline");
  await send(page, "while down");
  await page.getByLabel("Prompt").fill("half a thought");
  await inspect(page, "offline");
  await page.reload();
  await see(page, "Waiting for the server");
  await world.serve();
  await see(page, "echo: while down");
  assert.equal(await page.getByLabel("Prompt").inputValue(), "half a thought");
  assert.deepEqual(await texts(page, ".answer"), ["echo: before", "echo: meanwhile", "echo: while down"]);
  assert.deepEqual(await texts(page, ".bubble"), ["before", "meanwhile", "while down"]);
});

test("a page that slept catches up", async (t) => {
  const world = await World.start(t);
  const id = await world.session();
  const page = await world.device(id);
  const hide = (hidden) =>
    page.evaluate((value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, hidden);
  await world.prompt(id, "awake");
  await see(page, "echo: awake");
  await hide(true);
  await see(page, "Connecting");
  await world.prompt(id, "asleep", { count: 3 });
  await hide(false);
  await see(page, "line 3");
  assert.deepEqual(await texts(page, ".answer"), ["echo: awake", "line 1", "line 2", "line 3"]);
});

test("a session whose keeper has stopped can be read, and goes on once its agent is named", async (t) => {
  const world = await World.start(t);
  const id = await world.session();
  await world.prompt(id, "kept");
  const page = await world.device(id);
  await see(page, "echo: kept");
  world.rejoin("stop");
  await page.getByRole("main").getByText("rejoin agent add NAME -- COMMAND").waitFor();
  await see(page, "Read only");
  await page.reload();
  await see(page, "echo: kept");

  world.rejoin("agent", "add", "demo", "--", ...AGENT);
  await page.reload();
  await send(page, "go on");
  await see(page, "echo: go on");
});
