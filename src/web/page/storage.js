// What survives a reload. A browser may refuse storage, and the page then works without it.

class Shelf {
  /** @param {"localStorage" | "sessionStorage"} name */
  constructor(name) {
    this.name = name;
  }

  /** @param {string} key @returns {any} */
  get(key) {
    try {
      return JSON.parse(window[this.name].getItem(`rejoin/1/${key}`) ?? "null");
    } catch {
      return null;
    }
  }

  /** @param {string} key @param {unknown} value `null` removes it. */
  set(key, value) {
    try {
      if (value === null) window[this.name].removeItem(`rejoin/1/${key}`);
      else window[this.name].setItem(`rejoin/1/${key}`, JSON.stringify(value));
    } catch (error) {
      console.warn("not stored:", error);
    }
  }
}

export const device = new Shelf("localStorage");
/** A shared link lives in its tab, so that it never replaces a device's own token. */
export const tab = new Shelf("sessionStorage");
