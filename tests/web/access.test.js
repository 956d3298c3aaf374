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
  await second.getByRole("alert").waitFor();
  assert.equal(second.url(), world.url);

  world.rejoin("revoke", "mine");
  await page.getByText("This device's access has ended.").waitFor();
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
