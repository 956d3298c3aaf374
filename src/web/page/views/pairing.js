// Trades a pairing code for this device's token. It takes a tap, so a link's preview cannot spend the code.

import { DENIED, Refused, pair } from "../link.js";
import { reasonOf } from "../state.js";
import { device, tab } from "../storage.js";
import { Component, h } from "../vendor/preact/preact.mjs";

/** The server does not say which it is, since that would help whoever guesses. */
const NOT_ACCEPTED = "That code was not accepted. It may be mistyped, used already, or over five minutes old. For a new one, run “rejoin web” on your computer again.";

const suggestedName = () => /iPhone|iPad|Android|Mac|Windows/.exec(navigator.userAgent)?.[0] ?? "Browser";

/** @extends {Component<{code: string, wasRevoked: boolean}, {isPairing?: boolean, failure?: string}>} */
export class Pairing extends Component {
  /** @param {Event} event */
  async #pair(event) {
    event.preventDefault();
    const data = new FormData(/** @type {HTMLFormElement} */ (event.currentTarget));
    this.setState({ isPairing: true, failure: "" });
    try {
      device.set("token", await pair(String(data.get("code")), String(data.get("name")).trim()));
      if (!device.get("token")) throw new Error("This browser does not let the page store its token.");
      tab.set("code", null);
      location.reload();
    } catch (error) {
      this.setState({ isPairing: false, failure: error instanceof Refused && error.code === DENIED ? NOT_ACCEPTED : reasonOf(error) });
    }
  }

  render() {
    const { code, wasRevoked } = this.props;
    const advice = code
      ? "It will see every session, and can prompt and approve in them."
      : ["Run ", h("code", null, "rejoin web"), " on your computer, then scan its QR code or type the code here."];
    const codeInput = h("input", { name: "code", required: true, defaultValue: code, autocomplete: "off", autocapitalize: "characters", placeholder: "XXXX-XXXX-XXXX" });
    const form = h(
      "form",
      { class: "pairing", onSubmit: (/** @type {Event} */ event) => this.#pair(event) },
      h("img", { class: "logo", src: "icon.svg", alt: "" }),
      h("h1", null, "Pair this device"),
      wasRevoked && h("p", { class: "failure" }, "This device's access has ended. What it had kept of your sessions has been erased."),
      h("p", null, advice),
      h("label", { class: "field" }, "Device name", h("input", { name: "name", required: true, maxLength: 40, defaultValue: suggestedName() })),
      h("label", { class: "field" }, "Pairing code", codeInput),
      this.state.failure && h("p", { class: "failure", role: "alert" }, this.state.failure),
      h("button", { class: "primary", disabled: this.state.isPairing }, "Pair"),
    );
    return h("main", { class: "alone" }, form);
  }
}
