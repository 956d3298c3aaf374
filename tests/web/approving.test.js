// The page approves only what the user meant, and says so when an answer did not count.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Network, PHONE, World, frames, inspect, see, tap, texts } from "./world.js";

const HOUR_MS = 60 * 60 * 1000;
const call = (name) => ({ toolCallId: name, title: `Run ${name}`, rawInput: { command: `./${name}.sh` } });
const card = (page, name) => page.locator(".question", { hasText: `./${name}.sh` });
const button = (within, name) => within.getByRole("button", { name, exact: true, disabled: false });
const choices = (world, id) => world.records(id, "permission_resolved").map(({ outcome }) => outcome.optionId);
const settled = (page) => page.waitForFunction(() => !document.querySelector("[aria-busy=true], .choices:not(.covered) [aria-disabled=true]"));

async function middleOf(locator) {
  const { x, y, width, height } = await locator.boundingBox();
  return [x + width / 2, y + height / 2];
}

/** Where each row of buttons on the screen is, by its command. */
const rows = (page) =>
  page.evaluate(() => {
    const view = document.querySelector("main .scroller").getBoundingClientRect();
    const places = [...document.querySelectorAll(".question")].map((card) => [card.querySelector(".command").innerText, card.querySelector(".actions").getBoundingClientRect()]);
    return Object.fromEntries(places.filter(([, { top, bottom }]) => bottom > view.top && top < view.bottom).map(([name, { top }]) => [name.slice(2, -3), top]));
  });

async function assertStill(page, before, cause) {
  await frames(page);
  const after = await rows(page);
  for (const [name, top] of Object.entries(before)) assert.ok(Math.abs(after[name] - top) <= 1, `${cause} moved ${name} from ${top} to ${after[name]}`);
}

/** Five open questions, in the inbox or in one session. */
async function fiveQuestions(t, place) {
  const [world, network] = [await World.start(t), new Network()];
  const page = await world.device(null, PHONE, network.prepare);
  const names = ["a", "b", "c", "d", "e"];
  const sessions = {};
  if (place === "a session") {
    const id = await world.session();
    world.prompt(id, "Release", { count: 5 }, { askAll: names.map(call) });
    await page.goto(`${world.url}#/s/${id}`);
    for (const name of names) sessions[name] = id;
  }
  for (const name of names) {
    if (!sessions[name]) world.prompt((sessions[name] = await world.session()), `Task ${name}`, { ask: call(name) });
    await card(page, name).waitFor();
  }
  await settled(page);
  const scroll = async (top) => {
    await page.locator("main .scroller").evaluate((box, top) => box.scrollTo(0, top), top);
    await frames(page);
  };
  const end = await page.locator("main .scroller").evaluate((box) => box.scrollHeight - box.clientHeight);
  return { world, network, page, sessions, scroll, end };
}

for (const place of ["the inbox", "a session"]) {
  test(`the offline banner moves no button, at any scroll position in ${place}`, async (t) => {
    const { network, page, scroll, end } = await fiveQuestions(t, place);
    for (let step = 0; step <= 8; step += 1) {
      await scroll((end * step) / 8);
      const before = await rows(page);
      await network.cut();
      await assertStill(page, before, "going offline");
      await network.mend();
      await assertStill(page, before, "coming back");
    }
  });

  for (const share of [0, 0.25, 0.5, 0.75, 1]) {
    test(`a double tap allows one command and no answer moves a button, ${share * 100}% down ${place}`, async (t) => {
      const { world, page, sessions, scroll, end } = await fiveQuestions(t, place);
      await scroll(end * share);
      const before = await rows(page);
      const reachable = Object.keys(before).filter((name) => before[name] > 100 && before[name] < 620);
      const mine = reachable.at(-1);
      const point = await middleOf(button(card(page, mine), "Allow"));
      await page.touchscreen.tap(...point);
      await card(page, mine).getByText("Allowed by you").waitFor();
      await page.touchscreen.tap(...point);
      await assertStill(page, before, "my answer");

      const kept = Object.keys(before).find((name) => name !== mine);
      for (const name of Object.keys(sessions).filter((name) => name !== mine && name !== kept)) {
        world.answer(name, "no");
        await card(page, name).getByRole("button", { name: "Reject" }).waitFor({ state: "hidden" });
        await assertStill(page, before, `an answer to ${name}`);
        await page.touchscreen.tap(...point);
      }
      // Cards that have ended leave once they are off the screen.
      await page.waitForFunction(() => {
        const view = document.querySelector("main .scroller").getBoundingClientRect();
        return [...document.querySelectorAll(".ended")].map((card) => card.getBoundingClientRect()).every(({ top, bottom }) => bottom > view.top && top < view.bottom);
      });
      if (kept) await assertStill(page, before, "the leaving of closed cards");
      if (share === 0.5) await inspect(page, `answered-in-${place.split(" ")[1]}`);
      const allowed = [...new Set(Object.values(sessions))].flatMap((id) => choices(world, id)).filter((choice) => choice !== "no");
      assert.deepEqual(allowed, ["yes"]);
    });
  }
}

/** One open question, and a page whose clock a test can stop. */
async function oneQuestion(t, { inSession, script = [{ ask: call("a") }] } = {}) {
  const [world, network] = [await World.start(t), new Network()];
  const id = await world.session();
  const page = await world.device(inSession && id, PHONE, (page) => Promise.all([network.prepare(page), page.clock.install()]));
  const turn = world.prompt(id, "Clean up", ...script);
  await button(page, "Reject").or(button(page, "Decline")).waitFor();
  const stopClock = async () => page.clock.pauseAt((await page.evaluate(() => Date.now())) + 2000);
  return { world, network, page, id, turn, stopClock };
}

test("no run of taps reaches the next question, which comes where the last one was", async (t) => {
  const { world, page, id, stopClock } = await oneQuestion(t, { inSession: true, script: [{ count: 40 }, { ask: call("a") }, { ask: call("b") }] });
  await stopClock();
  const point = await middleOf(button(page, "Allow"));
  await page.touchscreen.tap(...point);
  while (!(await card(page, "b").count())) await page.clock.runFor(20);
  await page.clock.runFor(50);
  for (let count = 0; count < 8; count += 1) {
    assert.equal(await page.evaluate((point) => document.elementFromPoint(...point).innerText, point), "Allow");
    await page.touchscreen.tap(...point);
    await page.clock.runFor(300);
  }
  await page.clock.resume();
  await tap(page, "Reject");
  await see(page, "chose no");
  assert.deepEqual(choices(world, id), ["yes", "no"]);
});

test("a button waits again when anything but the user's scrolling moves it", async (t) => {
  const { world, page, id, stopClock } = await oneQuestion(t);
  await stopClock();
  await page.locator(".inbox").evaluate((inbox) => (inbox.style.marginTop = "60px"));
  await page.touchscreen.tap(...(await middleOf(page.getByRole("button", { name: "Allow", exact: true }))));
  await page.clock.resume();
  await tap(page, "Reject");
  await see(page, "Refused by you");
  assert.deepEqual(choices(world, id), ["no"]);
});

test("a double tap on something that covers Allow does not go through it", async (t) => {
  const { world, page, id, stopClock } = await oneQuestion(t);
  const point = await middleOf(button(page, "Allow"));
  await tap(page, "New session");
  await stopClock();
  await page.touchscreen.tap(...point);
  await page.keyboard.press("Escape");
  await page.touchscreen.tap(...point);
  await page.clock.resume();
  await tap(page, "Reject");
  await see(page, "Refused by you");
  assert.deepEqual(choices(world, id), ["no"]);
});

test("Allow comes only with the command, however long ago the call was announced", async (t) => {
  const [world, network] = [await World.start(t), new Network()];
  const id = await world.session();
  const update = (sessionUpdate, fields) => ({ update: { sessionUpdate, toolCallId: "a", ...fields } });
  await world.prompt(id, "Earlier", update("tool_call", { title: "List", rawInput: { command: "ls" } }));
  const script = [update("tool_call", { title: "Shell", rawInput: {} }), { count: 1500 }, update("tool_call_update", { rawInput: { command: "rm -r build" } })];
  world.prompt(id, "Clean up", ...script, { count: 2500 }, update("tool_call_update", { rawInput: null, status: "pending" }), { ask: { toolCallId: "a" } });
  network.passes = ({ method }) => method !== "_rejoin/session.question";
  const page = await world.device(null, PHONE, network.prepare);
  await see(page, "Finding the command");
  assert.deepEqual(await texts(page, ".question button"), ["Reject"]);
  network.passes = () => true;
  await network.mend();
  await button(page, "Allow").waitFor();
  assert.deepEqual(await texts(page, ".ask, .command"), ["Shell", "rm -r build"]);

  world.answer("a", "no");
  await see(page, "Nothing is waiting for you.");
});

test("a call of which this turn says nothing can only be rejected", async (t) => {
  const world = await World.start(t);
  const id = await world.session();
  await world.prompt(id, "Earlier", { update: { sessionUpdate: "tool_call", ...call("a") } });
  world.prompt(id, "Later", { ask: { toolCallId: "a" } });
  const page = await world.device();
  await see(page, "The agent did not say what this call does, so it cannot be allowed here.");
  assert.deepEqual(await texts(page, ".question button, .command"), ["Reject"]);
});

for (const when of ["on a live link", "offline", "and the app was closed"]) {
  test(`a Reject that lost to an Allow is told, if it was given ${when}`, async (t) => {
    const { world, network, turn, page: first } = await oneQuestion(t);
    let page = first;
    if (when === "on a live link") network.passes = ({ result }) => !result;
    else await network.cut();
    await tap(page, "Reject");
    if (when === "and the app was closed") page = await network.reopen(page);
    await see(page, when === "on a live link" ? "Sending “Reject”" : "“Reject” waits for the server");
    if (when === "offline") await inspect(page, "answer-waiting");
    world.answer("a", "yes");
    await turn;
    if (when !== "on a live link") await network.mend();
    await page.getByRole("alert").getByText("Your “Reject” did not count. Allowed by the local user.").waitFor();
    assert.deepEqual(await texts(page, ".subject"), ["./a.sh", "In “Clean up”"]);
    if (when === "offline") await inspect(page, "answer-lost");
  });
}

test("an answer to a form that another filled in first is told", async (t) => {
  const { world, network, page, turn } = await oneQuestion(t, { script: [{ form: { message: "Go on?", requestedSchema: { type: "object", properties: {} } } }] });
  await network.cut();
  await tap(page, "Decline");
  world.answer("Go on?", { action: "accept", content: {} });
  await turn;
  await network.mend();
  await page.getByRole("alert").getByText("Your “Decline” did not count").waitFor();
});

test("an answer that waits can be taken back, in any tab", async (t) => {
  const { world, network, page, id, turn } = await oneQuestion(t);
  await network.cut();
  await tap(page, "Allow");
  const other = await page.context().newPage();
  await network.prepare(other);
  await other.goto(world.url);
  await see(other, "“Allow” waits for the server");
  await tap(other, "Take back");
  await network.mend();
  await tap(page, "Reject");
  await turn;
  assert.deepEqual(choices(world, id), ["no"]);
});

test("an answer that had arrived before it was taken back is told", async (t) => {
  const { network, page, turn } = await oneQuestion(t);
  network.passes = ({ result }) => {
    if (result) network.stall();
    return true;
  };
  await tap(page, "Allow");
  await turn;
  await network.cut();
  await see(page, "“Allow” may not have arrived");
  await tap(page, "Take back");
  await network.mend();
  await page.getByRole("alert").getByText("Your “Allow” was taken back too late. Allowed by you.").waitFor();
});

test("an Allow that has waited for over an hour is asked for again", async (t) => {
  const { world, network, page, id, turn } = await oneQuestion(t);
  await network.cut();
  await tap(page, "Allow");
  await page.clock.fastForward(2 * HOUR_MS);
  await network.mend();
  await page.getByRole("alert").getByText("waited for over an hour").waitFor();
  await tap(page, "Dismiss");
  await tap(page, "Reject");
  await turn;
  assert.deepEqual(choices(world, id), ["no"]);
});
