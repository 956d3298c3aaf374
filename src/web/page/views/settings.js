// The pickers of a session's mode, model and other options.

import { link } from "../state.js";
import { Component, Fragment, h } from "../vendor/preact/preact.mjs";

/** @import {Json} from "../link.js" */
/** @import {Session} from "../session.js" */

/** @param {{label: string, value: string, options: Json[], choose: (value: string) => void}} props */
function Setting({ label, value, options, choose }) {
  const onChange = (/** @type {Event} */ event) => choose(/** @type {HTMLSelectElement} */ (event.currentTarget).value);
  /** @type {(option: Json) => import("../vendor/preact/preact.mjs").ComponentChildren} */
  const choice = (option) =>
    option.options ? h("optgroup", { label: option.name }, option.options.map(choice)) : h("option", { value: option.value ?? option.id ?? option.modelId }, option.name);
  return h("select", { "aria-label": label, title: label, value, onChange, disabled: !link.isLive }, options.map(choice));
}

/** An agent may give its mode or model as a group, as an option or as both. @extends {Component<{session: Session}, {isOpen?: boolean}>} */
export class Settings extends Component {
  render() {
    const [{ session }, isOpen] = [this.props, Boolean(this.state.isOpen)];
    const { modes, models, configOptions } = session.settings;
    const selects = (configOptions ?? []).filter((option) => Array.isArray(option.options));
    const lacks = (/** @type {string} */ category) => !selects.some((option) => option.category === category);
    const setMode = (/** @type {string} */ modeId) => session.set("session/set_mode", { modeId });
    const setModel = (/** @type {string} */ modelId) => session.set("session/set_model", { modelId });
    const picker = (/** @type {Json} */ { id, name, currentValue, options }) => {
      const choose = (/** @type {string} */ value) => session.set("session/set_config_option", { configId: id, value });
      return h(Setting, { label: name, value: currentValue, options, choose });
    };
    const main = selects.filter(({ category }) => category === "mode" || category === "model");
    // A value such as "Off" means nothing without its name.
    const others = selects.filter((option) => !main.includes(option)).map((option) => h("label", { class: "option" }, h("small", null, option.name), picker(option)));
    return h(
      Fragment,
      null,
      modes?.availableModes?.length > 0 && lacks("mode") && h(Setting, { label: "Mode", value: modes.currentModeId, options: modes.availableModes, choose: setMode }),
      models?.availableModels?.length > 0 && lacks("model") && h(Setting, { label: "Model", value: models.currentModelId, options: models.availableModels, choose: setModel }),
      main.map(picker),
      others.length > 1 && h("button", { type: "button", class: "plain", "aria-expanded": isOpen, onClick: () => this.setState({ isOpen: !isOpen }) }, "Options"),
      (isOpen || others.length === 1) && others,
    );
  }
}
