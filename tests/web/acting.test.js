// The queue, the composer, forms, and what can be done to a whole session.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { AGENT, DESKTOP, Network, PHONE, World, back, inspect, see, send, tap, texts } from "./world.js";

async function inSession(t, options = PHONE, project = "shop", prepare = undefined) {
  const world = await World.start(t);
  const id = await world.session(project);
  await world.prompt(id, "Tidy the shop");
  const page = await world.device(id, options, prepare);
  await see(page, "echo: Tidy the shop");
  return { world, page, id };
}

const waiting = (page, text) => page.locator(".queue li", { hasText: text });
const seeAll = (page, selector, wanted) =>
  page.waitForFunction(([selector, wanted]) => String([...document.querySelectorAll(selector)].map((one) => one.textContent)) === wanted, [selector, String(wanted)]);
const act = async (page, ...names) => {
  for (const name of ["Session actions", ...names]) await tap(page, name);
};

test("waiting prompts show on every device and after a reload, and one is withdrawn alone", async (t) => {
  const { world, page, id } = await inSession(t);
  const other = await world.device(id, DESKTOP);
  await send(page, "hold");
  await see(other, "Working");
  for (const text of ["again", "again", "never mind"]) await send(page, text);
  await seeAll(page, ".queue small", ["Queued", "Queued", "Queued"]);
  world.prompt(id, "from the editor");
  await page.reload();
  for (const one of [page, other]) await seeAll(one, ".queue p", ["again", "again", "never mind", "from the editor"]);
  await waiting(other, "never mind").getByRole("button", { name: "Withdraw" }).click();
  await seeAll(page, ".queue p", ["again", "again", "from the editor"]);
  await see(page, "Not run: it was cancelled.");
  await page.getByLabel("Prompt").fill("use tabs");
  await inspect(page, "queue");
  await inspect(other, "queue-desktop");
  await tap(page, "Stop");
  await seeAll(other, ".queue", []);
});

test("a new prompt and a waiting one steer, and one that is not taken says that it runs next", async (t) => {
  const { world, page, id } = await inSession(t);
  const turn = world.prompt(id, "Work", { say: "working" }, { gate: "more" }, { say: "\n\nand more" }, { gate: "end" });
  await see(page, "working");
  const long = `a long correction ${"and so on ".repeat(200)}to its end`;
  await send(page, long);
  await page.getByRole("button", { name: "Steer now", disabled: false }).waitFor();
  const place = () => page.getByRole("button", { name: "Steer now" }).boundingBox();
  const before = await place();
  world.pass("more");
  await see(page, "and more");
  assert.deepEqual(await place(), before);
  await tap(page, "Steer now");
  await page.locator(".item .bubble", { hasText: "to its end" }).nth(1).waitFor();
  for (const text of ["use tabs", "not now"]) {
    await page.getByLabel("Prompt").fill(text);
    await tap(page, "Steer");
  }
  await seeAll(page, ".queue small", ["Runs next: the agent did not take it"]);
  world.pass("end");
  await turn;
  await see(page, "echo: not now");
  assert.equal(world.records(id, "turn_steered").length, 2);
  assert.deepEqual(await texts(page, ".answer"), ["echo: Tidy the shop", "working\n\nand more", "echo: not now"]);
});

for (const step of ["_raxol/session.withdraw", "_rejoin/session.item"]) {
  test(`Steer now loses nothing if the page is closed during ${step}`, async (t) => {
    const network = new Network();
    const { world, page, id } = await inSession(t, PHONE, "shop", network.prepare);
    const turn = world.prompt(id, "Work", { say: "working" }, { gate: "end" });
    await see(page, "working");
    const long = `a long correction ${"and so on ".repeat(200)}to its end`;
    await send(page, long);
    const hasLeft = new Promise((resolve) => (network.passes = ({ method }) => (method === step && (network.stall(), resolve()), true)));
    await tap(page, "Steer now");
    await hasLeft;
    while (world.records(id, "turn_completed").length < 2) await page.title();
    network.passes = () => true;
    await network.cut();
    const next = await network.reopen(page);
    await network.mend();
    await next.goto(`${world.url}#/s/${id}`);
    await next.locator(".item .bubble", { hasText: "to its end" }).nth(1).waitFor();
    world.pass("end");
    await turn;
    assert.equal(world.records(id, "turn_steered").length, 1);
  });
}

test("Send and Steer now take a reader who had scrolled back to the end", async (t) => {
  const { world, page, id } = await inSession(t);
  world.prompt(id, "Work", { say: `${"A paragraph.\n\n".repeat(200)}working` }, { hold: true });
  await see(page, "working");
  const latest = page.getByRole("button", { name: "Latest" });
  for (const action of [() => send(page, "use tabs"), () => tap(page, "Steer now")]) {
    await page.getByRole("region", { name: "Conversation" }).evaluate((box) => (box.scrollTop -= 2000));
    await latest.waitFor();
    await action();
    await latest.waitFor({ state: "detached" });
    await page.waitForFunction((box) => box.scrollHeight - box.scrollTop - box.clientHeight < 2, await page.locator(".conversation .scroller").elementHandle());
  }
  await tap(page, "Stop");
  await see(page, "Cancelled");
});

test("Stop shows that it is stopping until the turn has ended", async (t) => {
  const { world, page, id } = await inSession(t);
  const file = join(world.dir, ".end");
  const turn = world.prompt(id, "Work", { say: "working" }, { file });
  await see(page, "working");
  await tap(page, "Stop");
  await page.waitForFunction(() => !Object.keys(localStorage).some((key) => key.includes("stop/")));
  assert.deepEqual(await texts(page, ".stopping"), ["Stopping"]);
  writeFileSync(file, "");
  await turn;
  await see(page, "Cancelled");
  await seeAll(page, ".stopping", []);
});

test("a photo is scaled down, kept with the draft and sent, and an error does not outstay its cause", async (t) => {
  const { world, page, id } = await inSession(t);
  const attach = (name, isPicture) =>
    page.locator("[type=file]").evaluate(async (input, [name, isPicture]) => {
      const canvas = new OffscreenCanvas(4000, 3000);
      Object.assign(canvas.getContext("2d"), { fillStyle: "teal" }).fillRect(0, 0, 4000, 3000);
      const chosen = new DataTransfer();
      chosen.items.add(new File([isPicture ? await canvas.convertToBlob({ type: "image/jpeg" }) : "text"], name, { type: "image/jpeg" }));
      Object.assign(input, { files: chosen.files }).dispatchEvent(new Event("change"));
    }, [name, isPicture]);
  const error = page.getByRole("alert").getByText("“notes.jpg” is not a picture");
  await attach("notes.jpg", false);
  await error.waitFor();
  await back(page);
  await error.waitFor({ state: "detached" });
  await page.getByRole("link", { name: "Tidy the shop" }).click();
  await attach("notes.jpg", false);
  await error.waitFor();
  await attach("shelf.jpg", true);
  await error.waitFor({ state: "detached" });
  await page.reload();
  await page.getByAltText("Photo 1").waitFor();
  assert.equal(await page.getByAltText("Photo 1").evaluate((image) => image.decode().then(() => image.naturalWidth)), 1568);
  await inspect(page, "photo");
  await send(page, "What is this?");
  await see(page, "echo: What is this? image/jpeg");
  assert.equal(world.records(id, "turn_started").length, 2);
});

test("the Enter that confirms CJK input does not send", async (t) => {
  const { page } = await inSession(t, DESKTOP);
  const prompt = page.getByLabel("Prompt");
  await prompt.fill("你好");
  // As Safari has it.
  await prompt.evaluate((box) => box.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", keyCode: 229, isComposing: false, bubbles: true })));
  await prompt.press("!");
  await prompt.press("Enter");
  await see(page, "echo: 你好!");
});

test("an agent's models get a picker, and no picker's name is cut", async (t) => {
  const { world, page, id } = await inSession(t, PHONE, "grouped");
  const other = await world.device(id);
  await page.getByLabel("Model").selectOption("small");
  await other.waitForFunction(() => document.querySelector("[aria-label=Model]")?.value === "small");
  const fits = (selects) =>
    selects.map((select) => {
      const pen = Object.assign(new OffscreenCanvas(1, 1).getContext("2d"), { font: `14px ${getComputedStyle(select).fontFamily}` });
      return pen.measureText(select.selectedOptions[0].text).width + 16 < select.clientWidth;
    });
  assert.deepEqual(await page.locator(".composer select").evaluateAll(fits), [true, true, true]);
  await inspect(page, "pickers");
});

test("further options are behind a toggle, each with its name", async (t) => {
  const { page } = await inSession(t, PHONE, "tunable");
  await page.getByLabel("Model").waitFor();
  assert.deepEqual(await texts(page, ".option small"), []);
  await tap(page, "Options");
  await seeAll(page, ".option small", ["Effort", "Fast mode"]);
  await page.getByLabel("Fast mode").selectOption("on");
  await inspect(page, "options");
  await page.getByRole("button", { name: "Options", expanded: true }).click();
  await seeAll(page, ".option small", []);
  await page.reload();
  await tap(page, "Options");
  assert.equal(await page.getByLabel("Fast mode").inputValue(), "on");
});

test("a form keeps what was typed, marks what is required and refuses what breaks its schema", async (t) => {
  const world = await World.start(t);
  const page = await world.device();
  const properties = {
    tag: { type: "string", title: "Tag", pattern: "^v\\d", maxLength: 6 },
    copies: { type: "integer", title: "Copies", minimum: 0.5 },
    checks: { type: "array", title: "Checks", minItems: 1, maxItems: 1, items: { type: "string", enum: ["lint", "test"] } },
  };
  const turn = world.prompt(await world.session(), "Deploy", { form: { message: "Which?", requestedSchema: { type: "object", properties, required: ["tag", "checks"] } } });
  await page.getByLabel("Tag").fill("one");
  await page.getByLabel("Copies").fill("1.5");
  assert.deepEqual(await texts(page, "span:has(> .required)"), ["Tag required", "Checks required"]);
  await page.locator(".origin").click();
  await page.getByLabel("Prompt").waitFor();
  await page.reload();
  const flaws = async () => {
    await tap(page, "Send answer");
    return page.locator(".question input:invalid").evaluateAll((inputs) => [...new Set(inputs.map((input) => input.validationMessage))]);
  };
  assert.deepEqual(await flaws(), ["It must match ^v\\d", "Enter a whole number.", "Choose at least 1."]);
  await inspect(page, "form-refused");
  await page.getByLabel("Tag").fill("v1.20.3");
  // In Firefox, `fill` adds to a number that is there.
  for (const key of ["ControlOrMeta+a", "2"]) await page.getByLabel("Copies").press(key);
  for (const name of ["lint", "test"]) await page.getByLabel(name).check();
  assert.deepEqual(await flaws(), ["Enter at most 6 characters.", "Choose at most 1."]);
  await page.getByLabel("Tag").fill("v1.2");
  await page.getByLabel("lint").uncheck();
  await tap(page, "Send answer");
  await turn;
  await see(page, JSON.stringify({ action: "accept", content: { tag: "v1.2", copies: 2, checks: ["test"] } }));
});

test("a sign-in link has a card, and only a web address is opened", async (t) => {
  const { world, page, id } = await inSession(t);
  const link = (url) => ({ form: { mode: "url", message: `Sign in at ${url.slice(0, 4)}`, elicitationId: url, url } });
  await page.evaluate(() => (window.open = (url) => (window.opened = String(url))));
  const turn = world.prompt(id, "Log in", link("https://login.example/device?code=1"), link("file:///tmp/login"));
  await page.getByRole("button", { name: "Open link", disabled: false }).waitFor();
  await see(page, "login.example");
  await inspect(page, "sign-in");
  await tap(page, "Open link");
  const card = page.locator(".question", { hasText: "This is not a web address" });
  await card.waitFor();
  assert.deepEqual(await texts(card, "button"), ["Decline"]);
  await card.getByRole("button").click();
  await turn;
  await see(page, '{"action":"accept"}');
  assert.equal(await page.evaluate(() => window.opened), "https://login.example/device?code=1");
});

for (const isStopped of [false, true]) {
  test(`a session is renamed, archived, unarchived and deleted ${isStopped ? "with no keeper" : "at its keeper"}`, async (t) => {
    const { world, page, id } = await inSession(t);
    const other = await world.device();
    if (isStopped) world.rejoin("stop");
    if (isStopped) await see(page, "Read only");
    await act(page);
    await page.getByLabel("Title").fill("Spring cleaning");
    await inspect(page, "actions");
    await tap(page, "Rename");
    for (const one of [page, other]) await see(one, "Spring cleaning");
    await act(page, "Archive");
    for (const one of [page, other]) await see(one, "No sessions yet");
    await tap(page, "Archived");
    await page.getByRole("link", { name: "Spring cleaning" }).click();
    await act(page, "Unarchive");
    await see(other, "Spring cleaning");
    await act(page, "Delete");
    await inspect(page, "delete");
    await tap(page, "Delete for good");
    for (const one of [page, other]) await see(one, "No sessions yet");
    assert.throws(() => world.rejoin("log", id));
    assert.deepEqual(await texts(page, ".toast"), []);
  });
}

test("a fork at a turn shows its parent, and is made once if the link is cut", async (t) => {
  const network = new Network();
  const { world, page, id } = await inSession(t, DESKTOP, "shop", network.prepare);
  await world.prompt(id, "A wrong turn");
  await see(page, "echo: A wrong turn");
  const fork = () => page.getByRole("button", { name: "Fork after this turn" }).first().click();
  const count = () => world.rejoin("ls", "--json").trim().split("\n").length;
  const hasLeft = new Promise((resolve) => (network.passes = ({ method }) => (method === "session/fork" && (network.stall(), resolve()), true)));
  await fork();
  await hasLeft;
  while (count() < 2) await page.title();
  network.passes = () => true;
  await network.cut();
  await network.mend();
  await fork();
  await see(page, "Forked here from another session");
  assert.deepEqual(await texts(page, ".bubble"), ["Tidy the shop"]);
  assert.equal(count(), 2);
  await inspect(page, "fork");
  await page.getByRole("link", { name: "Fork of Tidy the shop" }).click();
  await see(page, "echo: A wrong turn");
});

test("a named agent is started for a fork, and is told what the page can be asked", async (t) => {
  const { world, page } = await inSession(t);
  world.rejoin("agent", "add", "demo", "--", ...AGENT);
  world.rejoin("stop");
  await page.reload();
  await act(page, "Fork");
  await see(page, "Forked here from another session");
  await send(page, "offers");
  await page.getByText("offered form,url").waitFor();
});

test("New session offers every project of the agent's, never says that it cannot go on, and keeps its draft", async (t) => {
  const { world, page } = await inSession(t, PHONE, "oldest");
  for (let n = 1; n <= 8; n += 1) await world.prompt(await world.session(`project-${n}`), "hello");
  await back(page);
  await page.evaluate(() => new MutationObserver(() => (window.flashed ||= document.querySelector("main > .aside, .still")?.textContent)).observe(document.body, { childList: true, subtree: true }));
  await tap(page, "New session");
  await page.getByLabel("Agent or folder").waitFor();
  await inspect(page, "projects");
  await page.getByLabel("Agent or folder").fill("demo old");
  await page.getByRole("button", { name: "demo-agent in oldest" }).click();
  await page.getByLabel("Prompt").fill("half a thought");
  await see(page, "Live");
  await back(page);
  await page.getByRole("link", { name: "draft" }).waitFor();
  assert.equal(await page.evaluate(() => window.flashed), undefined);
  await page.reload();
  await page.getByRole("link", { name: "draft" }).click();
  await tap(page, "Send");
  await see(page, "echo: half a thought");
});
