// Starts a session with an agent and a folder that the gateway offers.

import { catalogue } from "../catalogue.js";
import { link, newKey, reasonOf } from "../state.js";
import { Component, Fragment, createRef, h } from "../vendor/preact/preact.mjs";
import { Icon, Loading, projectOf } from "./parts.js";

/** @import {RefObject} from "../vendor/preact/preact.mjs" */

/** More choices than this get a box to narrow them. */
const FEW = 8;

/** @extends {Component<{}, {isListing?: boolean, isStarting?: boolean, filter?: string, failure?: string}>} */
export class NewSession extends Component {
  /** @type {RefObject<HTMLDialogElement | null>} */
  #dialog = createRef();
  /** Tapping again after a lost answer gives the same session. By agent and folder, since their list may change. @type {Map<string, string>} */
  #keys = new Map();

  async #open() {
    this.#dialog.current?.showModal();
    this.setState({ isListing: true, filter: "", failure: "" });
    try {
      catalogue.agents = (await link.request("_rejoin/projects")).agents;
    } catch (error) {
      this.setState({ failure: reasonOf(error) });
    }
    this.setState({ isListing: false });
  }

  /** @param {{agent: string, cwd: string}} place */
  async #start({ agent, cwd }) {
    const place = JSON.stringify([agent, cwd]);
    if (!this.#keys.has(place)) this.#keys.set(place, newKey());
    this.setState({ isStarting: true, failure: "" });
    try {
      const { sessionId } = await link.request("session/new", { cwd, mcpServers: [] }, { agent, retryKey: this.#keys.get(place) });
      this.#keys.clear();
      this.#dialog.current?.close();
      location.hash = `#/s/${sessionId}`;
    } catch (error) {
      this.setState({ failure: reasonOf(error) });
    }
    this.setState({ isStarting: false });
  }

  render() {
    const { isListing, isStarting, filter = "", failure } = this.state;
    const [all, words] = [isListing ? [] : catalogue.agents, filter.toLowerCase().split(/\s+/)];
    const onInput = (/** @type {Event} */ event) => this.setState({ filter: /** @type {HTMLInputElement} */ (event.currentTarget).value });
    const choices = all.filter(({ agent, cwd }) => words.every((word) => `${agent} ${cwd}`.toLowerCase().includes(word))).map((place) => {
      const name = h("span", { class: "titles" }, h("b", null, `${place.agent} in ${projectOf(place.cwd)}`), h("small", null, place.cwd));
      return h("li", { key: `${place.agent} ${place.cwd}` }, h("button", { disabled: isStarting, onClick: () => this.#start(place) }, name, h(Icon, { name: "more" })));
    });
    const close = h("button", { class: "round", "aria-label": "Close", onClick: () => this.#dialog.current?.close() }, h(Icon, { name: "cross" }));
    return h(
      Fragment,
      null,
      h("button", { class: "plain", onClick: () => this.#open() }, h(Icon, { name: "plus" }), "New session"),
      h(
        "dialog",
        { ref: this.#dialog, "aria-label": "New session" },
        h("div", { class: "heading" }, h("h2", null, "New session"), close),
        all.length > FEW && h("label", { class: "field" }, "Agent or folder", h("input", { value: filter, autocomplete: "off", onInput })),
        choices.length > 0 && h("ul", { class: "list" }, choices),
        isListing && h(Loading, { label: "Finding your projects" }),
        !all.length && !isListing && !failure && h("p", null, "No agent is running or named. Start one from your editor, or name one with “rejoin agent add NAME -- COMMAND”."),
        isStarting && h(Loading, { label: "Starting" }),
        failure && h("p", { class: "failure", role: "alert" }, failure),
      ),
    );
  }
}
