// A conversation reads the same live and later, stays where it is being read, and is drawn as it was meant.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { DESKTOP, FIREFOX, Network, PHONE, World, chunk, frames, inspect, printed, see, send, texts, tool } from "./world.js";

const conversation = (page) => page.getByRole("region", { name: "Conversation" });
const topOf = async (page, text) => (await page.getByText(text, { exact: true }).boundingBox()).y;
const paragraphs = (name, count) => Array.from({ length: count }, (_, n) => `${name} ${n + 1}\n\n`).join("");
const received = (page) => page.evaluate(() => window.received);
const recording = (page) =>
  page.addInitScript(() => {
    window.received = "";
    window.WebSocket = class extends WebSocket {
      constructor(url) {
        super(url);
        this.addEventListener("message", ({ data }) => (window.received += data));
      }
    };
  });

async function assertStays(page, text, top) {
  await frames(page);
  const now = await topOf(page, text);
  assert.ok(Math.abs(now - top) <= 1, `“${text}” moved from ${top} to ${now}`);
}

test("a message of any length reads the same live and later, and no chunk reaches the page", async (t) => {
  const world = await World.start(t);
  const id = await world.session();
  const live = await world.device(id, DESKTOP, recording);
  await see(live, "Nothing here yet");
  // The library cuts a message of this many records in two, within the code.
  const code = "# not a heading, and not *散文*\n".repeat(4200);
  const start = `See [the docs][d].\n\n${paragraphs("Before", 600)}\`\`\`text\n`;
  await world.prompt(id, "go", { stream: start, by: 3 }, { stream: code, by: 2 }, { stream: "```\n\n## After\n\n[d]: https://example.org/\n\nThe end.", by: 3 });
  const story = async (page) => {
    await see(page, "The end.");
    assert.ok((await texts(page, ".answer pre")).join("|") === code.trimEnd(), "the code is one block");
    assert.deepEqual(await texts(page, ".answer :is(h2, a, em)"), ["the docs", "After"]);
    return (await texts(page, ".answer")).join("|");
  };
  assert.ok((await story(live)) === (await story(await world.device(id, DESKTOP))));
  assert.deepEqual([...new Set((await received(live)).match(/_rejoin\/items|agent_message_chunk/g))], ["_rejoin/items"]);
});

test("an earlier page, a new turn and a change above move nothing that is being read", async (t) => {
  const [world, network] = [await World.start(t), new Network()];
  const id = await world.session();
  const plan = (count) => ({ update: { sessionUpdate: "plan", entries: Array(count).fill({ content: "Step", status: "pending" }) } });
  const turn = world.prompt(id, "go", { count: 210 }, plan(1), { stream: paragraphs("Paragraph", 200), by: 4 }, { gate: "more" }, plan(9), { say: "Planned" });
  const page = await world.device(id, PHONE, network.prepare);
  await see(page, "Paragraph 200");
  await page.getByText("Paragraph 90", { exact: true }).evaluate((element) => element.scrollIntoView());
  await frames(page);
  const top = await topOf(page, "Paragraph 90");
  world.pass("more");
  await turn;
  await world.prompt(id, "again", { count: 300 });
  await page.waitForFunction(() => document.querySelectorAll(".plan li").length === 9);
  await assertStays(page, "Paragraph 90", top);

  network.passes = ({ params }) => !params?.before;
  while (!(await page.getByText("Earlier messages").count())) await conversation(page).evaluate((box) => box.scrollTo(0, 0)).then(() => frames(page));
  await network.cut();
  await conversation(page).evaluate((box) => box.scrollTo(0, 0));
  await frames(page);
  const [first] = await texts(page, ".answer");
  const firstTop = await topOf(page, first);
  network.passes = () => true;
  await network.mend();
  await see(page, "line 1");
  await assertStays(page, first, firstTop);
});

test("a later page moves nothing for a reader who waits for it at the bottom", async (t) => {
  const [world, network] = [await World.start(t), new Network()];
  const id = await world.session();
  await world.prompt(id, "go", { count: 500 });
  const page = await world.device(null, PHONE, network.prepare);
  network.passes = ({ params }) => !params?.after;
  await page.goto(`${world.url}#/s/${id}/10?q=line`);
  await page.locator(".found").waitFor();
  const toBottom = () => conversation(page).evaluate((box) => box.scrollTo(0, box.scrollHeight)).then(() => frames(page));
  while (!(await page.getByText("Later messages").count())) await toBottom();
  await network.cut();
  await toBottom();
  const last = (await texts(page, ".answer")).at(-1);
  const top = await topOf(page, last);
  network.passes = () => true;
  await network.mend();
  await see(page, `line ${Number(last.slice(5)) + 1}`);
  await assertStays(page, last, top);
});

test("a slow drag leaves a live answer's end, which is followed again from the bottom", { skip: FIREFOX && "only Chromium's driver can drag" }, async (t) => {
  const world = await World.start(t);
  const id = await world.session();
  const page = await world.device(id);
  const steps = Array.from({ length: 14 }, (_, n) => [{ gate: `g${n}` }, { stream: `More ${n}\n\n`, by: 2 }]).flat();
  world.prompt(id, "go", { stream: paragraphs("Paragraph", 60), by: 4 }, ...steps);
  await see(page, "Paragraph 60");
  await frames(page);
  const [screen, top] = [await page.context().newCDPSession(page), await topOf(page, "Paragraph 60")];
  const touch = (type, y) => screen.send("Input.dispatchTouchEvent", { type, touchPoints: y ? [{ x: 200, y }] : [] });
  await touch("touchStart", 300);
  for (let n = 0; n < 12; n += 1) {
    await touch("touchMove", 304 + 4 * n);
    world.pass(`g${n}`);
    await see(page, `More ${n}`);
  }
  await touch("touchEnd");
  world.pass("g12");
  await see(page, "More 12");
  assert.ok((await topOf(page, "Paragraph 60")) > top + 10, "it went with the finger");
  await conversation(page).evaluate((box) => box.scrollTo(0, box.scrollHeight));
  await page.getByRole("button", { name: "Latest" }).waitFor({ state: "detached" });
  world.pass("g13");
  await see(page, "More 13");
  await page.waitForFunction(() => ((box) => box.scrollHeight - box.scrollTop - box.clientHeight < 2)(document.querySelector("main .scroller")));
});

test("a long output opens at its first line, is fetched only then, and goes on live", async (t) => {
  const world = await World.start(t);
  const id = await world.session();
  const more = (data, status) => ({ update: { sessionUpdate: "tool_call_update", toolCallId: "t", status, _meta: { terminal_output: { data } } } });
  world.prompt(id, "go", { count: 30 }, tool("t", "Build"), more("compiling a crate\n".repeat(3000)), { gate: "end" }, more("linked", "completed"));
  while (!world.rejoin("log", id, "--json").includes("compiling")) await new Promise(setImmediate);
  const page = await world.device(id, PHONE, recording);
  await see(page, "Build");
  await frames(page);
  assert.ok(!(await received(page)).includes("compiling"));
  const top = await topOf(page, "Build");
  await page.getByText("Build").click();
  await page.locator(".tool pre").waitFor();
  await assertStays(page, "Build", top);
  await page.getByRole("button", { name: /^Show all/ }).evaluate((button) => button.click());
  world.pass("end");
  await page.locator(".tool:has([aria-label=Done]) pre", { hasText: /crate\slinked$/ }).waitFor();
  await assertStays(page, "Build", top);
  assert.equal((await texts(page, ".tool pre"))[0].length, 3000 * 18 + 6);
});

for (const [size, options] of Object.entries({ phone: PHONE, desktop: DESKTOP })) {
  test(`tables, code, diffs and a terminal's output are drawn as they were meant, on a ${size}`, async (t) => {
    const [world, files] = [await World.start(t), []];
    const id = await world.session();
    const prepare = (page) => page.on("request", (request) => files.push(request.url()));
    const page = await world.device(id, { ...options, permissions: ["clipboard-read", "clipboard-write"] }, prepare);
    await see(page, "Nothing here yet");
    assert.ok(!files.some((url) => url.includes("prism")));
    const bytes = await Promise.all([...new Set(files)].map(async (url) => gzipSync(await (await fetch(url)).arrayBuffer()).length));
    assert.ok(bytes.reduce((sum, own) => sum + own) < 200_000);

    const code = `fn total(lines: &[Line]) -> Cents { round(lines.iter().map(|line| line.price * 2).sum(), "half to even") } // once`;
    const diff = (path, oldText, newText) => ({ type: "diff", path, oldText, newText });
    const table = "| Name | 说明 | Where |\n|-|-|-|\n| `round` | 把金额四舍五入到最接近的分 | src/checkout/totals/rounding/half_to_even.rs |";
    const bar = "fetch 10%\rfetch 55%\r\x1b[2Kfetched\r\n\x1b[?25la 1/2\nb 1/2\n\x1b[2Aa 2/2\nb 2/2\n\x1b]8;;file:///x\x07link\x1b]8;;\x07\x1b[?25h";
    const failed = world.prompt(
      id,
      "Round once",
      { update: { sessionUpdate: "plan", entries: [{ content: "Round", status: "in_progress" }] } },
      { stream: `&copy; &#x4E2D; &rarr; &amp;lt; &nope; \`&amp;\`\n\n${table}\n\n\`\`\`rust\n${code}\n\`\`\``, by: 3 },
      tool("bar", "Fetch", printed(bar, "failed")),
      tool("raw", "Ask", { status: "failed", rawOutput: { content: [{ type: "text", text: "one\ntwo" }], exit_code: 3 } }),
      tool("read", "Read", { ...printed("```\nimport os\n```", "failed"), locations: [{ path: "/a.py" }] }),
      tool("term", "Run", { status: "failed", content: [{ type: "terminal", terminalId: "1" }], _meta: { terminal_output: { data: "ran" } } }),
      tool("crlf", "Edit", { status: "failed", content: [diff("a.py", "x = 1\r\ny = 2\r\n", "x = 1\r\ny = None\r\n"), diff("b.txt", "a\r\n", "a\n"), diff("c.txt", "a\n", "a\r\nb\n")] }),
      { fail: "Internal error", data: { details: "The model is overloaded" } },
    );
    await assert.rejects(failed);
    await page.getByText("The model is overloaded").waitFor();
    await page.locator(".plan [aria-label='Not finished']").waitFor();
    await see(page, "© 中 → &lt; &nope; &amp;");
    assert.deepEqual(await texts(page, ".tool :is(.code, .chip, .fields dd)"), ["fetched\na 2/2\nb 2/2\nlink", "one\ntwo", "3", "import os", "ran"]);
    await page.locator(".tool .code [data-token=keyword]", { hasText: "import" }).waitFor();
    assert.deepEqual(await texts(page, "figcaption"), ["a.py (CRLF)", "b.txt (line ends change from CRLF to LF)", "c.txt"]);
    assert.deepEqual(await texts(page, ".added"), ["+y = None", "+aU+000D\n+b"]);
    await page.locator(".added [data-token=boolean]", { hasText: "None" }).waitFor();
    await page.locator(".listing [data-token=keyword]", { hasText: "fn" }).waitFor();
    assert.ok((await page.getByRole("cell", { name: "把金额" }).boundingBox()).width > 120, "the Chinese is on one line");
    assert.ok((await page.locator(".listing pre").boundingBox()).height < 50, "the code is on one line");
    await page.locator(".listing").getByRole("button", { name: "Copy" }).click();
    await page.getByRole("button", { name: "Copied" }).waitFor();
    assert.equal(await page.evaluate(() => navigator.clipboard.readText()), code);
    await conversation(page).evaluate((box) => box.scrollTo(0, 0));
    await inspect(page, `${size}-code`);
    await conversation(page).evaluate((box) => box.scrollTo(0, box.scrollHeight));
    await inspect(page, `${size}-output`);
  });
}

test("a large image loads when it is asked for, through a link that takes half a minute for it", async (t) => {
  const world = await World.start(t);
  const id = await world.session();
  const data = Buffer.concat([readFileSync(new URL("../../src/web/page/icon-192.png", import.meta.url)), randomBytes(700_000)]).toString("base64");
  await world.prompt(id, "draw", chunk("agent_message_chunk", { type: "image", mimeType: "image/png", data }), { say: "Drawn" });
  let [sockets, bytes, arrived] = [0, 0, Promise.resolve()];
  const slow = async (page) => {
    await page.clock.install();
    await page.routeWebSocket(/acp$/, (socket) => {
      sockets += 1;
      // The page's clock runs on by what each message takes at 256 kbit/s.
      const deliver = (text) => page.clock.runFor(Math.floor(text.length / 32)).then(() => socket.send(text), () => {});
      socket.connectToServer().onMessage((text) => {
        bytes += text.length;
        arrived = arrived.then(() => deliver(text));
      });
    });
  };
  const page = await world.device(id, PHONE, slow);
  await see(page, "Drawn");
  assert.ok(bytes < 50_000);
  const before = sockets;
  await page.getByRole("button", { name: /^Show image \(93\d KB\)$/ }).click();
  await page.waitForFunction(() => document.querySelector(".answer img")?.naturalWidth === 192);
  assert.equal(sockets, before);
});

test("a session opens without waiting for a huge message above its end", async (t) => {
  const world = await World.start(t);
  const id = await world.session();
  await world.prompt(id, "a pasted log\n".repeat(20_000), { count: 70 });
  const page = await world.device(id, PHONE, recording);
  await see(page, "line 70");
  assert.ok((await received(page)).length < 50_000);
  await conversation(page).evaluate((box) => box.scrollTo(0, 0));
  await page.locator(".bubble").waitFor();
});

test("large things that were loaded leave room for the conversation in the offline copy, and load again", async (t) => {
  const [world, network] = [await World.start(t), new Network()];
  const id = await world.session();
  const file = chunk("agent_message_chunk", { type: "resource", resource: { uri: "file:///notes", text: "a note\n".repeat(40_000) } });
  await world.prompt(id, "go", { say: "First" }, tool("t", "Build", printed("compiling\n".repeat(30_000))), file);
  const page = await world.device(id, DESKTOP, network.prepare);
  const unfold = async () => {
    await page.getByRole("button", { name: /^Show attachment/ }).click();
    await page.locator(".answer pre", { hasText: "a note" }).waitFor();
    await page.getByText("Build").click();
    await page.locator(".tool pre", { hasText: "compiling" }).waitFor();
  };
  await unfold();
  await network.cut();
  await page.reload();
  await see(page, "First");
  await network.mend();
  await unfold();
});

test("a reload while offline has the transcript, the draft and the composer, until the device is revoked", async (t) => {
  const [world, network] = [await World.start(t), new Network()];
  const id = await world.session();
  await world.prompt(id, "before");
  const page = await world.device(id, PHONE, network.prepare);
  await see(page, "echo: before");
  await page.getByLabel("Prompt").fill("half a thought");
  await network.cut();
  await world.prompt(id, "meanwhile");
  await page.reload();
  await see(page, "echo: before");
  assert.equal(await page.getByLabel("Prompt").inputValue(), "half a thought");
  await send(page, "offline");
  await network.mend();
  await see(page, "echo: offline");
  assert.deepEqual(await texts(page, ".answer"), ["echo: before", "echo: meanwhile", "echo: offline"]);

  world.rejoin("revoke", "phone1");
  await page.getByText("This device's access has ended.").waitFor();
  await page.reload();
  await page.getByText("This device's access has ended.").waitFor();
  assert.ok(!(await page.evaluate(() => JSON.stringify(localStorage))).includes("before"));
});
