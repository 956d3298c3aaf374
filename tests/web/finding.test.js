// Search, the list of sessions, and getting about by keyboard.
import assert from "node:assert/strict";
import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { DESKTOP, PHONE, World, back, chunk, frames, inspect, printed, see, tap, texts, tool } from "./world.js";

const filler = (count) => "Nothing of note here.\n\n".repeat(count);
const row = (page, name) => page.locator(".list a", { hasText: name });
const hasFocus = (locator) => locator.and(locator.page().locator(":focus")).waitFor();

/** The marked text on the screen, with its line and its height. */
async function marked(page) {
  const onScreen = () => {
    const view = document.querySelector("main .scroller").getBoundingClientRect();
    const isIn = ({ top, bottom, left, right }) => top >= view.top && bottom <= view.bottom && left >= view.left && right <= view.right;
    const range = [...(CSS.highlights.get("found") ?? [])].find((range) => !range.collapsed && isIn(range.getBoundingClientRect()));
    return range && { text: range.toString(), line: range.startContainer.parentElement.textContent.slice(0, 40), top: range.getBoundingClientRect().top };
  };
  await page.locator(".found").waitFor();
  return (await page.waitForFunction(onScreen)).jsonValue();
}

for (const [size, options] of Object.entries({ phone: PHONE, desktop: DESKTOP })) {
  test(`a hit opens at its match, unfolded and marked, and Back returns to the hits, on a ${size}`, async (t) => {
    const world = await World.start(t);
    const id = await world.session();
    const late = { update: { sessionUpdate: "tool_call_update", toolCallId: "t", ...printed(`${"ok\n".repeat(20_000)}${" ".repeat(200)}quince failed`) } };
    const answer = `${filler(60)}A first plum.\n\n${filler(60)}A second plum.\n\nIt is **rounded before** the \`sum\` &amp; [tax](https://example.org/) too.\n\n${filler(60)}`;
    const thought = chunk("agent_thought_chunk", { type: "text", text: `${filler(50)}Perhaps a medlar.` });
    await world.prompt(id, "Fix the cart", { count: 300 }, tool("t", "Run the tests"), thought, { stream: answer, by: 4 }, late, { count: 3000 });
    const page = await world.device(null, options);
    const open = async (text, index = 0) => {
      await page.getByRole("searchbox").fill(text);
      await page.locator(".list mark", { hasText: text }).nth(index).click();
      return marked(page);
    };
    for (const text of ["QUINCE", "medlar", "rounded before the sum & tax too"]) {
      assert.equal((await open(text)).text, text.toLowerCase());
      await back(page);
      await page.locator(".home .list mark").waitFor();
      assert.equal(await page.getByRole("searchbox").inputValue(), text);
    }
    assert.deepEqual(await texts(page, ".list .line"), ["It is rounded before the sum & tax too."]);
    assert.match((await texts(page, ".list a small"))[0], new RegExp(`^shop · .*${new Date().getFullYear()}`));

    const second = await open("plum", 1);
    assert.equal(second.line, "A second plum.");
    await inspect(page, `${size}-found`);
    await world.prompt(id, "More", { count: 500 });
    await frames(page);
    assert.deepEqual(await marked(page), second);
    await tap(page, "Latest");
    await page.locator(".item:last-child").getByText("line 500", { exact: true }).waitFor();
  });
}

test("hits say when there are more, and a reader goes on from one to the end", async (t) => {
  const world = await World.start(t);
  const id = await world.session();
  await world.prompt(id, "Count", { count: 700 });
  const page = await world.device();
  await page.getByRole("searchbox").fill("line 1");
  await page.getByRole("button", { name: "108 more in this session" }).waitFor();
  await inspect(page, "hits");
  await tap(page, "108 more in this session");
  const hit = row(page, "line 150");
  await hit.scrollIntoViewIfNeeded();
  const { y } = await hit.boundingBox();
  await hit.click();
  assert.equal((await marked(page)).line, "line 150");
  await page.getByRole("link", { name: "Inbox and all sessions" }).click();
  await hit.waitFor();
  assert.ok(Math.abs((await hit.boundingBox()).y - y) <= 1);

  await back(page);
  await marked(page);
  for (let lines = []; lines.at(-1) !== 700; await frames(page)) {
    await page.getByRole("region", { name: "Conversation" }).evaluate((box) => box.scrollTo(0, box.scrollHeight));
    lines = (await texts(page, ".answer")).map((text) => Number(text.slice(5)));
    assert.deepEqual(lines, lines.map((_, index) => lines[0] + index));
  }
  await world.prompt(id, "live again");
  await see(page, "echo: live again");
});

test("Back and a reload return to the place in a session", async (t) => {
  const world = await World.start(t);
  const id = await world.session();
  await world.prompt(id, "Count", { count: 500 });
  const page = await world.device(id);
  const line = page.getByText("line 450", { exact: true });
  await line.evaluate((element) => element.scrollIntoView({ block: "center" }));
  await frames(page);
  const { y } = await line.boundingBox();
  await page.getByRole("link", { name: "Inbox and all sessions" }).click();
  await see(page, "Inbox");
  for (const comeBack of [() => back(page), () => page.reload()]) {
    await comeBack();
    await line.waitFor();
    await frames(page);
    assert.ok(Math.abs((await line.boundingBox()).y - y) <= 1);
  }
});

test("the list keeps its order, tells folders apart, and marks what failed, is unseen or is archived", async (t) => {
  const world = await World.start(t);
  const [shop, blog, old] = [await world.session("shop/api"), await world.session("blog/api"), await world.session("notes")];
  for (const [id, title] of [[old, "Old notes"], [shop, "Cart"], [blog, "Feed"]]) await world.prompt(id, title);
  const page = await world.device();
  await see(page, "Feed");
  assert.deepEqual(await texts(page, "h3"), ["blog/api", "shop/api", "notes"]);
  const unseen = page.locator(".list a:has([aria-label='Finished, not seen yet']) b");
  assert.deepEqual(await unseen.allInnerTexts(), []);

  await world.editor.request("session/set_title", { sessionId: blog, title: "Atom feed" });
  await assert.rejects(world.prompt(shop, "again", { fail: "no credit" }));
  await row(page, "Cart").getByText("Failed").waitFor();
  assert.deepEqual(await texts(page, ".list a b"), ["Atom feed", "Cart", "Old notes"]);
  assert.deepEqual(await unseen.allInnerTexts(), ["Cart"]);

  await tap(page, "Archived");
  await see(page, "No session is archived.");
  await world.editor.request("session/archive", { sessionId: old });
  await page.locator(".archive").getByText("Old notes").waitFor();
  assert.equal(await row(page, "Old notes").count(), 1);
  await inspect(page, "list");
  await row(page, "Cart").click();
  await page.getByText("no credit").waitFor();
  await back(page);
  await row(page, "Cart").waitFor();
  assert.deepEqual(await unseen.allInnerTexts(), []);
  await page.reload();
  await tap(page, "Archived");
  await page.locator(".archive").getByText("Old notes").waitFor();
});

test("past the first hundred, a removed session leaves the list and a damaged one stays", async (t) => {
  const world = await World.start(t);
  const ids = [];
  for (let n = 0; n < 103; n += 1) await world.prompt((ids[n] = await world.session()), `task ${n}.`);
  world.rejoin("stop");
  const page = await world.device(null, PHONE, (page) => page.clock.install());
  await tap(page, "Show older sessions");
  await see(page, "task 0.");
  world.rejoin("rm", ids[0]);
  const folder = join(world.dir, readdirSync(world.dir, { recursive: true }).find((path) => path.endsWith(ids[1])));
  for (const file of readdirSync(folder)) writeFileSync(join(folder, file), "not a journal");
  await page.clock.runFor(15_000);
  await row(page, "task 0.").waitFor({ state: "detached" });
  await row(page, "Damaged").click();
  await see(page, "This session cannot be shown");
  await back(page);
  await row(page, "Damaged").waitFor();
  assert.equal(await page.locator(".list a").count(), 102);
});

test("shortcuts reach search, sessions and the prompt, and the focus stays where the user was", async (t) => {
  const world = await World.start(t);
  const [first, second] = [await world.session(), await world.session()];
  await world.prompt(first, "Apples");
  await world.prompt(second, "Pears");
  const page = await world.device(null, DESKTOP);
  const [prompt, search, press] = [page.getByLabel("Prompt", { exact: true }), page.getByRole("searchbox"), (key) => page.keyboard.press(key)];
  await see(page, "Pears");
  for (const key of ["/", "ArrowDown", "Enter"]) await press(key);
  await see(page, "echo: Pears");
  await hasFocus(row(page, "Pears"));
  await press("p");
  await page.keyboard.type("a/p?");
  await press("Control+k");
  await hasFocus(search);
  await press("Escape");
  await hasFocus(prompt);
  assert.equal(await prompt.inputValue(), "a/p?");
  await press("Alt+ArrowDown");
  await see(page, "echo: Apples");
  await hasFocus(prompt);
  for (const key of ["Escape", "?"]) await press(key);
  await page.getByRole("dialog", { name: "Keyboard shortcuts" }).waitFor();
  await inspect(page, "shortcuts");
  for (const key of ["Escape", "i"]) await press(key);
  await hasFocus(page.locator(".home").getByRole("link", { name: "Apples" }));

  world.prompt(first, "Go", { ask: { toolCallId: "a", title: "Deploy" } });
  await page.getByRole("button", { name: "Reject", disabled: false }).press("Enter");
  await hasFocus(page.locator("main .scroller"));
});
