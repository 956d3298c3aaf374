// How long a session takes to show its tail after a reload. Run with `node --test`, REJOIN naming a release build.
import { test } from "node:test";
import { World, see } from "./world.js";

const ROUNDS = 15;
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

test("opening", async (t) => {
  const world = await World.start(t);
  const sessions = [];
  for (const count of [20, 100_000]) {
    const id = await world.session();
    await world.prompt(id, "count", { count });
    sessions.push({ count, page: await world.device(id), times: [] });
  }
  for (const { page } of sessions) {
    await page.addInitScript(() => {
      const note = () => (window.shownAt ??= document.querySelector(".answer") ? performance.now() : undefined);
      new MutationObserver(note).observe(document, { childList: true, subtree: true });
    });
  }
  for (let round = 0; round < ROUNDS; round += 1) {
    for (const { count, page, times } of sessions) {
      await page.reload();
      await see(page, `line ${count}`);
      times.push(await page.evaluate(() => window.shownAt));
    }
  }
  const [short, long] = sessions.map(({ times }) => median(times));
  console.log(`20 messages: ${short.toFixed(0)} ms; 100,000: ${long.toFixed(0)} ms; ratio ${(long / short).toFixed(2)}`);
});
