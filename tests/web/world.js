// A data directory with an editor, a wrapped agent and `rejoin web`, and browsers that look at it.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { fileURLToPath } from "node:url";
import axe from "axe-core";
import { chromium, firefox } from "playwright-core";
import { peer } from "./peer.js";

export const PHONE = { viewport: { width: 390, height: 844 }, deviceScaleFactor: 2, isMobile: true, hasTouch: true };
export const DESKTOP = { viewport: { width: 1280, height: 800 } };
export const AGENT = [process.execPath, fileURLToPath(new URL("agent.js", import.meta.url))];

/** A stock Firefox, which is driven by WebDriver BiDi. */
export const FIREFOX = process.env.FIREFOX || undefined;
const browser = await (FIREFOX ? firefox.launch({ channel: "moz-firefox", executablePath: FIREFOX }) : chromium.launch({ executablePath: process.env.CHROMIUM }));
after(() => browser.close());

/** Answers with the source as it is now, so that a change to the page needs no build. */
const fromDisk = (route) => route.fulfill({ path: fileURLToPath(new URL(`../../src/web/page${new URL(route.request().url()).pathname}`, import.meta.url)) });

export class World {
  dir = mkdtempSync(join(tmpdir(), "rejoin-"));
  #children = [];
  #contexts = [];
  #choices = new Map();
  problems = [];

  static async start(test) {
    const world = new World();
    test.after(() => world.#end());
    await world.serve("127.0.0.1:0");
    const wrapper = world.#spawn("run", "--", ...AGENT);
    world.editor = peer(wrapper.stdout, wrapper.stdin, {
      "session/request_permission": ({ toolCall }) => world.#choice(toolCall.toolCallId).promise,
      "_test/gate": ({ name }) => world.#choice(name).promise,
      "elicitation/create": ({ message }) => world.#choice(message).promise,
    });
    await world.editor.request("initialize", { protocolVersion: 1, clientCapabilities: { elicitation: { form: {}, url: {} } } });
    return world;
  }

  #spawn(command, ...rest) {
    const child = spawn(process.env.REJOIN, [command, "--dir", this.dir, ...rest], { stdio: ["pipe", "pipe", "ignore"] });
    this.#children.push(child);
    return child;
  }

  #choice(name) {
    if (!this.#choices.has(name)) {
      const choice = {};
      choice.promise = new Promise((resolve) => (choice.resolve = resolve));
      this.#choices.set(name, choice);
    }
    return this.#choices.get(name);
  }

  /** The editor answers the question about this tool call, or the form with this message. */
  answer(name, result) {
    this.#choice(name).resolve(typeof result === "string" ? { outcome: { outcome: "selected", optionId: result } } : result);
  }

  /** Lets the agent go past the script's gate of this name. */
  pass(name) {
    this.answer(name, {});
  }

  /** The records of one kind in a session's journal. */
  records(sessionId, kind) {
    const records = this.rejoin("log", sessionId, "--json").trim().split("\n").map((line) => JSON.parse(line));
    return records.filter((record) => record.kind === kind).map((record) => record.payload);
  }

  rejoin(command, ...rest) {
    return execFileSync(process.env.REJOIN, [command, "--dir", this.dir, ...rest], { encoding: "utf8", stdio: "pipe" });
  }

  async serve(address = new URL(this.url).host, ...flags) {
    this.server = this.#spawn("web", "--listen", address, "--json", ...flags);
    const [line] = await once(createInterface({ input: this.server.stdout }), "line");
    Object.assign(this, JSON.parse(line));
  }

  async killServer() {
    this.server.kill("SIGKILL");
    await once(this.server, "exit");
  }

  async session(project = "shop") {
    const cwd = join(this.dir, ".projects", project);
    mkdirSync(cwd, { recursive: true });
    return (await this.editor.request("session/new", { cwd, mcpServers: [] })).sessionId;
  }

  prompt(sessionId, text, ...script) {
    return this.editor.request("session/prompt", { sessionId, prompt: [{ type: "text", text }], _meta: script.length ? { script } : {} });
  }

  async page(link, options = PHONE, prepare = () => {}) {
    const context = await browser.newContext({ serviceWorkers: process.env.FROM_DISK ? "block" : "allow", ...options });
    this.#contexts.push(context);
    context.setDefaultTimeout(Number(process.env.PATIENCE_MS ?? 60_000));
    const page = await context.newPage();
    // Firefox reports a socket that a test has cut as an error of the page.
    context.on("weberror", (error) => /connection to .*ws:/.test(error.error().message) || this.problems.push(error.error().stack));
    page.on("dialog", (dialog) => this.problems.push(`a dialog: ${dialog.message()}`));
    page.on("console", (message) => /Content Security Policy/.test(message.text()) && this.problems.push(message.text()));
    page.on("request", (request) => request.url().startsWith(this.url) || this.problems.push(`a request for ${request.url()}`));
    if (process.env.FROM_DISK) await context.route(/\.(m?js|css)$/, fromDisk);
    await prepare(page);
    await page.goto(link);
    return page;
  }

  /** A paired browser, at the inbox or in a session. */
  async device(sessionId, options, prepare) {
    const page = await this.page(JSON.parse(this.rejoin("web", "--json")).link, options, prepare);
    await page.getByLabel("Device name").fill(`phone${this.#contexts.length}`);
    await page.getByRole("button", { name: "Pair" }).click();
    await see(page, "Live");
    if (sessionId) await page.goto(`${this.url}#/s/${sessionId}`);
    return page;
  }

  async #end() {
    await Promise.all(this.#contexts.map((context) => context.close()));
    for (const child of this.#children) child.kill();
    this.rejoin("stop");
    rmSync(this.dir, { recursive: true, force: true, maxRetries: 5 });
    assert.deepEqual(this.problems, []);
  }
}

/** A network between the pages of one browser and the server, which a test can break. */
export class Network {
  #state = "up";
  #sockets = new Set();
  #pages = [];
  /** Which of a page's messages get through. */
  passes = () => true;

  prepare = (page) => {
    this.#pages.push(page);
    return page.routeWebSocket(/acp$/, (socket) => {
      if (this.#state !== "up") return socket.close();
      const server = socket.connectToServer();
      this.#sockets.add(socket).add(server);
      socket.onMessage((text) => this.#state === "up" && this.passes(JSON.parse(text)) && server.send(text));
      server.onMessage((text) => this.#state === "up" && socket.send(text));
    });
  };

  get #open() {
    return this.#pages.filter((page) => !page.isClosed());
  }

  /** Nothing gets through, and the page is not told. */
  stall() {
    this.#state = "stalled";
  }

  async cut() {
    this.#state = "down";
    await Promise.all([...this.#sockets].map((socket) => socket.close()));
    this.#sockets.clear();
    await Promise.all(this.#open.map((page) => see(page, "Offline")));
  }

  async mend() {
    this.#state = "up";
    for (const page of this.#open) {
      await page.evaluate(() => dispatchEvent(new Event("online")));
      await see(page, "Live");
    }
  }

  /** Closes the page, and opens the app at its first screen in a new tab. */
  async reopen(page, prepare = () => {}) {
    const next = await page.context().newPage();
    const url = new URL("/", page.url()).href;
    await page.close();
    await this.prepare(next);
    await prepare(next);
    await next.goto(url);
    return next;
  }
}

export const see = (page, text) => page.getByRole("main").getByText(text, { exact: true }).first().waitFor();
export const tap = (page, name) => page.getByRole("button", { name, exact: true }).click();
/** In Firefox, Playwright's `goBack` waits for a load that a change of hash does not bring. */
export const back = (page) => page.evaluate(() => new Promise((resolve) => (addEventListener("hashchange", () => resolve(), { once: true }), history.back())));
export const frames = (page) => page.evaluate(() => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve))));
export const chunk = (sessionUpdate, content) => ({ update: { sessionUpdate, content } });
export const tool = (toolCallId, title, rest) => ({ update: { sessionUpdate: "tool_call", toolCallId, title, ...rest } });
export const printed = (text, status = "completed") => ({ status, content: [{ type: "content", content: { type: "text", text } }] });
export const texts = (page, selector) => page.locator(selector).allInnerTexts();

export async function send(page, text) {
  await page.getByLabel("Prompt").fill(text);
  await tap(page, "Send");
}

/** Checks accessibility and width in both colour schemes, and keeps pictures if SCREENSHOTS names a folder. */
export async function inspect(page, name) {
  await page.evaluate(axe.source);
  for (const colorScheme of ["light", "dark"]) {
    await page.emulateMedia({ colorScheme });
    const { violations } = await page.evaluate(() => window.axe.run({ preload: false }));
    assert.deepEqual(violations.map(({ id, nodes }) => `${id}: ${nodes[0].html}`), [], `${name}, ${colorScheme}`);
    if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${colorScheme}.png`), caret: "initial" });
  }
  const isTooWide = () => [document.documentElement, ...document.querySelectorAll(".scroller")].some((box) => box.scrollWidth > box.clientWidth);
  assert.equal(await page.evaluate(isTooWide), false, `${name} scrolls sideways`);
}
