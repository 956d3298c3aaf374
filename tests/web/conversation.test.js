// What the page shows, and what can be done from it.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { DESKTOP, PHONE, World, chunk, inspect, see, send, tap, texts, tool } from "./world.js";

const plan = (...statuses) => {
  const steps = ["Find where totals are rounded", "Round once, at the end", "Run the tests"];
  return { update: { sessionUpdate: "plan", entries: steps.map((content, n) => ({ content, status: statuses[n], priority: "medium" })) } };
};
const DIFF = {
  type: "diff",
  path: "src/cart.rs",
  oldText: "fn total(&self) -> Cents {\n    self.lines.map(round).sum()\n}\n",
  newText: "fn total(&self) -> Cents {\n    round(self.lines.sum())\n}\n",
};
const WORK = [
  chunk("agent_thought_chunk", { type: "text", text: "Each line is rounded by itself." }),
  plan("completed", "in_progress", "pending"),
  tool("read", "Search for round(", { status: "completed", content: [{ type: "content", content: { type: "text", text: "src/cart.rs:41" } }] }),
  { say: "Every line is **rounded " },
  { say: "before** the sum, so `total` drifts by a cent." },
  tool("edit", "Edit src/cart.rs", { content: [DIFF] }),
  { ask: { toolCallId: "edit" } },
];

for (const [size, options] of Object.entries({ phone: PHONE, desktop: DESKTOP })) {
  test(`a question is answered from the inbox, on a ${size}`, async (t) => {
    const world = await World.start(t);
    const page = await world.device(null, options);
    await see(page, "No sessions yet");
    await inspect(page, `${size}-empty`);

    await world.prompt(await world.session("blog"), "Draft the release notes");
    world.prompt(await world.session(), "Upgrade the payment library", { hold: true });
    const id = await world.session();
    const turn = world.prompt(id, "Fix the cart total that is off by a cent", ...WORK);
    await page.locator(".question .added").waitFor();
    assert.deepEqual(await texts(page, ".question .added"), ["+    round(self.lines.sum())"]);
    await page.getByRole("button", { name: "Allow", exact: true, disabled: false }).waitFor();
    await inspect(page, `${size}-inbox`);

    await page.locator(".origin").click();
    await page.locator(".answer strong", { hasText: "rounded before" }).waitFor();
    await page.getByRole("button", { name: "Allow", exact: true, disabled: false }).waitFor();
    await inspect(page, `${size}-session`);
    await page.goBack();
    await tap(page, "Allow");
    assert.equal((await turn).stopReason, "end_turn");
    await see(page, "Nothing is waiting for you.");
    await page.getByRole("link", { name: "Fix the cart" }).click();
    await see(page, "chose yes");
    assert.deepEqual(await texts(page, ".decision"), ["Allowed by you: Edit src/cart.rs · Allow"]);
  });
}

test("a device prompts, cancels, changes the model, forks, searches and starts a session", async (t) => {
  const world = await World.start(t);
  const id = await world.session();
  const page = await world.device(id, DESKTOP);
  await see(page, "Nothing here yet");
  await page.getByLabel("Prompt").fill("marmalade");
  await page.keyboard.press("Enter");
  await see(page, "echo: marmalade");
  await send(page, "hold");
  await page.locator(".item", { hasText: "hold" }).waitFor();
  await tap(page, "Stop");
  await see(page, "Cancelled");

  const other = await world.device(id);
  await page.getByLabel("Model").selectOption("small");
  await other.waitForFunction(() => document.querySelector("[aria-label=Model]")?.value === "small");

  await page.getByRole("searchbox").fill("MARMAL");
  await page.locator(".list mark").first().waitFor();
  await inspect(page, "search");
  await page.locator(".list mark").first().click();
  await tap(page, "Session actions");
  await tap(page, "Fork");
  await see(page, "Forked here from another session");
  assert.ok(!page.url().includes(id));
  await send(page, "in the fork");
  await see(page, "echo: in the fork");

  await tap(page, "New session");
  await inspect(page, "new");
  await page.getByRole("button", { name: /demo-agent in/ }).first().click();
  await see(page, "Nothing here yet");
  await send(page, "fresh");
  await see(page, "echo: fresh");
  assert.deepEqual(await texts(other, ".answer"), ["echo: marmalade"]);
});

test("a form is answered with values of its own types", async (t) => {
  const world = await World.start(t);
  const page = await world.device();
  const properties = {
    region: { type: "string", title: "Region", oneOf: [{ const: "eu", title: "Europe" }, { const: "us", title: "America" }] },
    copies: { type: "integer", title: "Copies", minimum: 1 },
    checks: { type: "array", title: "Checks", items: { type: "string", enum: ["lint", "test"] } },
    dry: { type: "boolean", title: "Dry run" },
    note: { type: "string", title: "Note" },
  };
  const id = await world.session();
  const turn = world.prompt(id, "Deploy", { form: { message: "Where to?", requestedSchema: { type: "object", properties, required: ["region"] } } });
  await page.getByLabel("Europe").check();
  await page.getByLabel("Copies").fill("3");
  await page.getByLabel("test").check();
  await page.getByRole("button", { name: "Send answer", disabled: false }).waitFor();
  await inspect(page, "form");
  await tap(page, "Send answer");
  await turn;
  await page.getByRole("link", { name: "Deploy" }).last().click();
  await see(page, JSON.stringify({ action: "accept", content: { region: "eu", copies: 3, checks: ["test"], dry: false } }));
});

test("a session's text stays text", async (t) => {
  const world = await World.start(t);
  const id = await world.session();
  const html = "<img src=x onerror=alert(1)><b>bold</b>";
  const data = readFileSync(new URL("../../src/web/page/icon-192.png", import.meta.url)).toString("base64");
  const failed = world.prompt(
    id,
    html,
    { say: `${html}\n\n[run](javascript:alert(1)) ![pixel](${world.url}pixel.png) [docs](${world.url}docs)\n\n| a | b |\n|-|-:|\n| 1 | 2 |\n\n- [x] done` },
    chunk("agent_message_chunk", { type: "image", mimeType: "image/png", data }),
    { update: { sessionUpdate: "plan", entries: "not a list" } },
    { ask: { toolCallId: "t", title: html, rawInput: { command: "ls \u202e; rm -r x\u200b\r", cwd: "/srv" } } },
    { fail: html },
  );
  const page = await world.device(id);
  await page.getByRole("button", { name: "Reject", disabled: false }).waitFor();
  assert.deepEqual(await texts(page, ".command"), ["ls U+202E; rm -r xU+200BU+000D"]);
  await inspect(page, "text");
  await Promise.all([tap(page, "Reject"), assert.rejects(failed)]);
  await page.locator(".failure", { hasText: html }).waitFor();
  assert.deepEqual(await texts(page, ".answer a"), ["[image: pixel]", "docs"]);
  assert.deepEqual(await texts(page, "main b"), ["Refused by you"]);
  assert.deepEqual(await page.locator("main img").evaluateAll((images) => images.map((image) => image.naturalWidth)), [192]);
});

test("a long session opens at its tail, pages upward in order, and keeps the page small", async (t) => {
  const world = await World.start(t);
  const id = await world.session();
  await world.prompt(id, "count", { count: 100_000 });
  const page = await world.device(id);
  await see(page, "line 100000");
  const lines = async () => (await texts(page, ".answer")).map((text) => Number(text.slice(5)));
  for (let top = (await lines())[0]; top > 98_800; ) {
    await page.getByRole("region", { name: "Conversation" }).evaluate((box) => box.scrollTo(0, 0));
    await page.waitForFunction((top) => document.querySelector(".answer").innerText !== `line ${top}`, top);
    const shown = await lines();
    assert.ok(shown[0] < top && shown.includes(top), "the line that was being read is still there");
    top = shown[0];
    assert.deepEqual(shown, shown.map((_, index) => top + index));
    assert.ok(shown.length <= 80);
  }
  await tap(page, "Latest");
  await see(page, "line 100000");
});

test("a prompt that was stopped while it waited is shown as not run", async (t) => {
  const world = await World.start(t);
  const id = await world.session();
  const page = await world.device(id);
  const running = world.prompt(id, "deploy", { ask: { toolCallId: "a", title: "upload" } });
  await page.getByRole("button", { name: "Reject" }).waitFor();
  const waiting = world.prompt(id, "then tag it");
  while (!world.rejoin("log", id).includes("then tag it")) await new Promise(setImmediate);
  await world.editor.request("session/close", { sessionId: id });
  await Promise.all([running, waiting]);
  await see(page, "then tag it");
  await see(page, "Not run: it was cancelled.");
});

test("a turn of thousands of tiny chunks reads the same live, joined in the middle, and later", async (t) => {
  const world = await World.start(t);
  const id = await world.session();
  const code = "# not a heading\n".repeat(150);
  const tiny = (text) => [...text].map((say) => ({ say }));
  const update = (sessionUpdate, rest) => ({ update: { sessionUpdate, ...rest } });
  const live = await world.device(id);
  await see(live, "Nothing here yet");
  const turn = world.prompt(
    id,
    "go",
    update("plan_update", { plan: { type: "items", planId: "p", entries: [{ content: "Count", status: "in_progress" }] } }),
    tool("run", "Run it", { status: "failed", rawOutput: { formatted_output: "\x1b[31mledger.csv\x1b[0m is missing" } }),
    update("compaction_update", { compactionId: "c", status: "completed", summary: [{ type: "text", text: "So far" }] }),
    tool("slow", "Take a while"),
    ...tiny(`\x1b[1mFirst\x1b[0m.\n\n\`\`\`sh\n${code}\`\`\`\n\nLast.`),
    { ask: { toolCallId: "slow" } },
    { update: { sessionUpdate: "tool_call_update", toolCallId: "slow", status: "completed" } },
    { say: ", the end" },
  );
  await see(live, "Last.");
  const joined = await world.device(id);
  await see(joined, "Last.");
  await tap(joined, "Allow");
  await turn;
  const later = await world.device(id);
  const story = async (page) => {
    await see(page, "chose yes, the end");
    await page.locator(".plan [aria-label='Not finished']").waitFor();
    await see(page, "ledger.csv is missing");
    assert.deepEqual(await texts(page, ".answer pre"), [code.trimEnd()]);
    assert.equal(await page.locator(".tool [aria-label=Done]").count(), 1);
    // Only the device that answered is told that it was "you".
    return texts(page, ".item:not(:has(.decision))");
  };
  const told = await story(live);
  assert.match(told.join("|"), /Count.*Run it.*The context was compacted.*Take a while.*\|First\.\n/s);
  assert.deepEqual(await story(joined), told);
  assert.deepEqual(await story(later), told);
});
