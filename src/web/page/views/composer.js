// Where a prompt is typed, with the session's mode and model beside it.

import { link, may } from "../state.js";
import { device } from "../storage.js";
import { Component, h } from "../vendor/preact/preact.mjs";
import { Guard, Icon } from "./parts.js";

/** @import {Json} from "../link.js" */
/** @import {Session} from "../session.js" */

/** @param {{label: string, value: string, options: Json[], choose: (value: string) => void}} props */
function Setting({ label, value, options, choose }) {
  const onChange = (/** @type {Event} */ event) => choose(/** @type {HTMLSelectElement} */ (event.currentTarget).value);
  const choices = options.flatMap((option) => option.options ?? option).map((option) => h("option", { value: option.value ?? option.id }, option.name));
  return h("select", { "aria-label": label, title: label, value, onChange, disabled: !link.isLive }, choices);
}

/** @param {{session: Session}} props */
function Settings({ session }) {
  const { modes, configOptions } = session.settings;
  const selects = (configOptions ?? []).filter((option) => Array.isArray(option.options));
  const settings = selects.map(({ id, name, currentValue, options }) => {
    const choose = (/** @type {string} */ value) => session.set("session/set_config_option", { configId: id, value });
    return h(Setting, { label: name, value: currentValue, options, choose });
  });
  if (modes && !selects.some((option) => option.category === "mode")) {
    const choose = (/** @type {string} */ modeId) => session.set("session/set_mode", { modeId });
    settings.unshift(h(Setting, { label: "Mode", value: modes.currentModeId, options: modes.availableModes, choose }));
  }
  return h("div", { class: "settings" }, settings);
}

/** @extends {Component<{session: Session, onSend: () => void}>} */
export class Composer extends Component {
  /** @type {string} */
  #draft = device.get(`draft/${this.props.session.id}`) ?? "";

  /** @param {string} draft */
  #edit(draft) {
    this.#draft = draft;
    device.set(`draft/${this.props.session.id}`, draft || null);
    this.forceUpdate();
  }

  /** @param {Event} event */
  #send(event) {
    event.preventDefault();
    if (!this.#draft.trim()) return;
    this.props.session.prompt(this.#draft);
    this.#edit("");
    this.props.onSend();
  }

  /** On a touch screen Enter makes a new line. @param {KeyboardEvent} event */
  #key(event) {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing && matchMedia("(pointer: fine)").matches) this.#send(event);
  }

  render() {
    const { session } = this.props;
    if (!link.identity) return null;
    if (!may("control")) {
      return h("p", { class: "aside" }, may("approve") ? "This link lets you watch and answer questions." : "This link lets you watch.");
    }
    if (session.info?.canGoOn === false) return h("p", { class: "aside" }, session.info.remedy ?? "Another process has this session, so it can only be read here.");
    const text = h("textarea", {
      "aria-label": "Prompt",
      placeholder: "Message the agent",
      rows: 1,
      value: this.#draft,
      onInput: (/** @type {Event} */ event) => this.#edit(/** @type {HTMLTextAreaElement} */ (event.currentTarget).value),
      onKeyDown: (/** @type {KeyboardEvent} */ event) => this.#key(event),
    });
    const stop = { type: /** @type {const} */ ("button"), class: "round", "aria-label": "Stop", disabled: !session.lastTurn, onClick: () => session.cancel() };
    const buttons = h(
      "div",
      { class: "row" },
      h(Guard, { data: "The settings cannot be shown" }, h(Settings, { session })),
      session.isBusy && h("button", stop, h(Icon, { name: "stop" })),
      h("button", { class: "round primary", "aria-label": "Send", disabled: !this.#draft.trim() }, h(Icon, { name: "send" })),
    );
    return h("form", { class: "composer", onSubmit: (/** @type {Event} */ event) => this.#send(event) }, text, buttons);
  }
}
