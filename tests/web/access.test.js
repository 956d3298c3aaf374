// Pairing, sharing and revoking, as a browser meets them.
import assert from "node:assert/strict";
import { test } from "node:test";
import { World, inspect, see, tap, texts } from "./world.js";

test("a code pairs one device, until it is revoked", async (t) => {
  const world = await World.start(t);
  const page = await world.page(world.url);
  await page.getByLabel("Pairing code").fill(world.code.toLowerCase());
  await page.getByLabel("Device name").fill("mine");
  await inspect(page, "pairing");
  await tap(page, "Pair");
  await see(page, "Live");

  const second = await world.page(world.link);
  await tap(second, "Pair");
  await second.getByRole("alert").getByText("used already, or over five minutes old").waitFor();
  await inspect(second, "used-code");
  assert.equal(second.url(), world.url);

  world.rejoin("revoke", "mine");
  await page.getByText("This device's access has ended.").waitFor();
});

const stored = (page) => page.evaluate(() => JSON.stringify([{ ...localStorage }, { ...sessionStorage }, document.title]));

test("a reload keeps a link's code, and a device that is revoked is told and keeps nothing", async (t) => {
  const world = await World.start(t);
  const id = await world.session();
  await world.prompt(id, "A private title");
  const page = await world.page(world.link);
  await page.getByLabel("Pairing code").waitFor();
  await page.reload();
  assert.equal(await page.getByLabel("Pairing code").inputValue(), world.code);
  await page.getByLabel("Device name").fill("mine");
  await tap(page, "Pair");
  await see(page, "Live");
  await page.goto("about:blank");
  await page.goto(JSON.parse(world.rejoin("web", "--json")).link);
  await page.getByRole("link", { name: "A private title" }).click();
  await page.getByLabel("Prompt").fill("a private draft");
  await page.reload();
  await see(page, "echo: A private title");
  assert.match(await stored(page), /private draft/);

  world.rejoin("revoke", "mine");
  for (const isReloaded of [false, true]) {
    if (isReloaded) await page.reload();
    await page.getByText("This device's access has ended.").waitFor();
    assert.doesNotMatch(await stored(page), /private/);
    assert.equal(await page.getByLabel("Pairing code").inputValue(), "");
  }
  await inspect(page, "revoked");
});

test("a share link leaves the owner's tab to the owner", async (t) => {
  const world = await World.start(t);
  const id = await world.session();
  await world.prompt(id, "shared");
  const page = await world.device();
  const share = JSON.parse(world.rejoin("share", id, "--json"));
  await page.goto(share.link);
  await see(page, "This link lets you watch.");
  await page.reload();
  await see(page, "This link lets you watch.");
  await page.getByRole("link", { name: "Inbox and all sessions" }).click();
  await see(page, "Nothing is waiting for you.");
  await page.evaluate(() => void setTimeout(() => history.back()));
  await see(page, "This link lets you watch.");
  world.rejoin("revoke", share.id);
  await page.getByRole("link", { name: "Your own sessions" }).click();
  await see(page, "Nothing is waiting for you.");
});

test("a guest gets one session, within the scope, until the link is revoked", async (t) => {
  const world = await World.start(t);
  const id = await world.session();
  await world.prompt(await world.session(), "private");
  world.prompt(id, "shared", { say: "hello" }, { ask: { toolCallId: "t", title: "Deploy" } });
  const share = (scope) => JSON.parse(world.rejoin("share", id, "--scope", scope, "--name", scope, "--json"));
  const reading = share("read");
  const reader = await world.page(reading.link);
  await see(reader, "hello");
  await see(reader, "Waiting for approval");
  await reader.reload();
  await see(reader, "This link lets you watch.");
  assert.deepEqual(await texts(reader, "button, textarea, nav"), []);

  const approver = await world.page(share("approve").link);
  await tap(approver, "Allow");
  await see(reader, "Allowed by approve (guest)");

  world.rejoin("revoke", reading.id);
  await see(reader, "This link has ended");
  await inspect(reader, "ended");
  await see(approver, "Live");
});
