// What survives a reload. A browser may refuse storage, and the page then works without it.

const PREFIX = "rejoin/1/";

class Shelf {
  /** @param {"localStorage" | "sessionStorage"} name */
  constructor(name) {
    this.name = name;
  }

  /** @param {string} key @returns {any} */
  get(key) {
    try {
      return JSON.parse(window[this.name].getItem(PREFIX + key) ?? "null");
    } catch {
      return null;
    }
  }

  /** @param {string} key @param {unknown} value `null` removes it. @returns {boolean} Whether the browser did it. */
  set(key, value) {
    try {
      if (value === null) window[this.name].removeItem(PREFIX + key);
      else window[this.name].setItem(PREFIX + key, JSON.stringify(value));
      return true;
    } catch (error) {
      console.warn("not stored:", error);
      return false;
    }
  }

  /** @param {string[]} spared */
  clear(...spared) {
    for (const key of this.under("")) if (!spared.includes(key)) this.set(key, null);
  }

  /** The rest of each key that begins so. @param {string} start */
  under(start) {
    try {
      return Object.keys(window[this.name]).flatMap((key) => (key.startsWith(PREFIX + start) ? key.slice((PREFIX + start).length) : []));
    } catch {
      return [];
    }
  }
}

export const device = new Shelf("localStorage");
/** A shared link lives in its tab, so that it never replaces a device's own token. */
export const tab = new Shelf("sessionStorage");
/** Where a shared link leads, once its secret has left the address. */
export const SHARED = "#/shared";
/** In a browser that is paired, any other address is the owner's again. @returns {string | null} */
export const shareAtAddress = () => (location.hash === SHARED || !device.get("token") ? tab.get("share") : null);

const given = new URLSearchParams(location.hash.slice(1));
if (given.has("pair") || given.has("share")) {
  if (given.get("share") !== tab.get("share")) tab.clear();
  tab.set("share", given.get("share"));
  tab.set("code", given.get("pair"));
  // A secret does not stay in the address bar or the history.
  history.replaceState(null, "", location.pathname + (given.has("share") ? SHARED : ""));
}

/** The token of the shared link that this page shows, if it does. */
export const share = shareAtAddress();
/** The code of a pairing link that this tab has not used. @type {string | null} */
export const code = given.get("pair") ?? tab.get("code");
/** Beside the token that the page uses, so that a guest's tap is never sent with a device's token. */
export const own = () => (share ? tab : device);

/** One value that all tabs share. It is read each time, so what one tab takes back no other sends. @template T */
export class Slot {
  /** Set while the browser refuses to store it. @type {{value: T | null} | null} */
  #unstored = null;
  #shelf;
  #key;

  /** @param {Shelf} shelf @param {string} key */
  constructor(shelf, key) {
    this.#shelf = shelf;
    this.#key = key;
  }

  get isStored() {
    return !this.#unstored;
  }

  /** @returns {T | null} */
  get value() {
    return this.#unstored ? this.#unstored.value : this.#shelf.get(this.#key);
  }

  set value(value) {
    this.#unstored = this.#shelf.set(this.#key, value) ? null : { value };
  }
}
