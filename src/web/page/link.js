// JSON-RPC over a WebSocket, and the link that makes a new connection whenever one is lost.

/** @typedef {any} Json Wire data. An agent may send any shape, so views expect to fail. */
/** @typedef {{id?: number | string, method: string, params: Json}} Call */
/** @typedef {"connecting" | "live" | "offline" | "denied"} Status */

export const DENIED = -32000;
export const NOT_FOUND = -32002;
const PULSE_MS = 5_000;
const SILENCE_MS = 20_000;

/** The connection ended first, so the request may or may not have arrived. */
export class Lost extends Error {
  constructor() {
    super("The server cannot be reached.");
  }
}

export class Refused extends Error {
  /** @param {{code: number, message: string, data?: Json}} error */
  constructor({ code, message, data }) {
    super(message);
    this.code = code;
    this.data = data;
  }
}

class Connection {
  /** @type {Map<number, {resolve: (result: Json) => void, reject: (error: Error) => void, onAccepted?: (turn: number) => void}>} */
  #pending = new Map();
  #lastId = 0;
  #socket = new WebSocket(new URL("acp", location.href).href.replace(/^http/, "ws"));
  #onEnd;
  /** The start of a long message, which comes in pieces so that its download is not silence. */
  #pieces = "";
  heard = Date.now();

  /** @param {(call: Call) => void} onCall @param {() => void} onEnd */
  constructor(onCall, onEnd) {
    this.#onEnd = onEnd;
    this.#socket.onclose = () => this.end();
    this.#socket.onmessage = ({ data }) => {
      this.heard = Date.now();
      let message = JSON.parse(data);
      if (message.method === "_rejoin/piece") {
        this.#pieces += message.params.text;
        if (!message.params.isLast) return;
        [message, this.#pieces] = [JSON.parse(this.#pieces), ""];
      }
      if (message.method === "_rejoin/prompt.accepted") return this.#pending.get(message.params.requestId)?.onAccepted?.(message.params.turnId);
      if (message.method) return onCall(message);
      const waiter = this.#pending.get(message.id);
      this.#pending.delete(message.id);
      if (message.error) waiter?.reject(new Refused(message.error));
      else waiter?.resolve(message.result);
    };
  }

  async initialize() {
    await new Promise((resolve, reject) => {
      this.#pending.set(0, { resolve, reject });
      this.#socket.onopen = resolve;
    });
    const clientCapabilities = { elicitation: { form: {}, url: {} }, _meta: { "raxol.io": { extensions: false } } };
    await this.request("initialize", { protocolVersion: 1, clientInfo: { name: "rejoin", version: "web" }, clientCapabilities, _meta: { "raxol.io": { pieces: true } } });
  }

  /** @param {object} message */
  send(message) {
    this.#socket.send(JSON.stringify({ jsonrpc: "2.0", ...message }));
  }

  /** @param {string} method @param {object} params @param {(turn: number) => void} [onAccepted] @returns {Promise<Json>} */
  request(method, params, onAccepted) {
    return new Promise((resolve, reject) => {
      if (this.#socket.readyState !== WebSocket.OPEN) return reject(new Lost());
      this.#pending.set(++this.#lastId, { resolve, reject, onAccepted });
      this.send({ id: this.#lastId, method, params });
    });
  }

  /** At once: on a dead network a socket takes a long time to report that it has closed. */
  end() {
    this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket.close();
    this.#onEnd();
    for (const waiter of this.#pending.values()) waiter.reject(new Lost());
  }
}

/** @param {string} code @param {string} name @returns {Promise<string>} The new device's token. */
export async function pair(code, name) {
  const connection = new Connection(() => {}, () => {});
  try {
    await connection.initialize();
    return (await connection.request("_rejoin/pair", { code, name })).token;
  } finally {
    connection.end();
  }
}

export class Link {
  /** @type {Status} */
  status = "connecting";
  /** @type {{kind: "device" | "share", name: string, actor: string, scope: string, sessionId?: string} | null} */
  identity = null;
  /** @type {(call: Call) => void} */
  onCall = () => {};
  onStatus = () => {};
  /** @type {Connection | null} */
  #connection = null;
  #token = "";
  #failures = 0;
  #retry = 0;

  /** @param {string} token */
  start(token) {
    this.#token = token;
    // A hidden page lets go: a sleeping phone's socket looks open, and would count as somebody watching.
    document.addEventListener("visibilitychange", () => this.reconnect());
    addEventListener("online", () => this.reconnect());
    addEventListener("offline", () => this.#connection?.end());
    setInterval(() => this.#pulse(), PULSE_MS);
    this.reconnect();
  }

  get isLive() {
    return this.status === "live";
  }

  async reconnect() {
    this.#connection?.end();
    clearTimeout(this.#retry);
    if (document.hidden || this.status === "denied") return;
    if (this.#failures <= 1) this.#become("connecting");
    const connection = new Connection((call) => this.onCall(call), () => this.#ended());
    this.#connection = connection;
    try {
      await connection.initialize();
      this.identity = await connection.request("_rejoin/identity", this.#signed({}, {}));
      this.#failures = 0;
      this.#become("live");
    } catch (error) {
      if (error instanceof Refused && error.code === DENIED) this.#become("denied");
      if (this.#connection === connection) connection.end();
    }
  }

  /** @param {string} method @param {object} [params] @param {object} [rider] @param {(turn: number) => void} [onAccepted] For a prompt's id. @returns {Promise<Json>} */
  async request(method, params = {}, rider = {}, onAccepted = undefined) {
    if (!this.isLive || !this.#connection) throw new Lost();
    return this.#connection.request(method, this.#signed(params, rider), onAccepted);
  }

  /** @param {object} message A notification or a response. It is dropped if the link is down. */
  send(message) {
    if (this.isLive) this.#connection?.send(message);
  }

  /** @param {object} params @param {object} rider */
  #signed(params, rider) {
    return { ...params, _meta: { "raxol.io": { ...rider, capability: this.#token } } };
  }

  #pulse() {
    if (this.#connection && Date.now() - this.#connection.heard > SILENCE_MS) this.#connection.end();
    else if (this.isLive) this.request("_rejoin/identity").catch(() => this.#connection?.end());
  }

  #ended() {
    this.#connection = null;
    if (this.status === "denied") return;
    this.#become(this.isLive ? "connecting" : "offline");
    this.#retry = setTimeout(() => this.reconnect(), Math.min(250 * 2 ** this.#failures++, 5_000));
  }

  /** @param {Status} status */
  #become(status) {
    if (status === this.status) return;
    this.status = status;
    this.onStatus();
  }
}
