// A form that an agent asks for, drawn from its schema and checked against it.

import { h } from "../vendor/preact/preact.mjs";
import { Actions } from "./actions.js";

/** @import {Json} from "../link.js" */
/** @import {Question} from "../questions.js" */

/** @type {Record<string, string>} */
const INPUT_TYPES = { email: "email", uri: "url", date: "date", "date-time": "datetime-local" };

/** @param {Json} schema @returns {{const: string, title?: string, description?: string}[] | undefined} */
const choicesOf = (schema) => schema?.oneOf ?? schema?.anyOf ?? schema?.enum?.map((/** @type {string} */ value, /** @type {number} */ at) => ({ const: value, title: schema.enumNames?.[at] }));
/** @param {Json} schema */
const isNumeric = (schema) => schema.type === "number" || schema.type === "integer";

/** As the input of a date and time spells it. @param {string} text */
function inLocalTime(text) {
  const time = new Date(text);
  return Number.isNaN(Number(time)) ? "" : new Date(Number(time) - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

/** @param {{name: string, schema: Json, required: boolean, value: Json}} props */
function Field({ name, schema, required, value }) {
  const title = h("span", null, String(schema.title ?? name), required && schema.type !== "boolean" && h("small", { class: "required" }, " required"));
  const hint = schema.description && h("small", null, String(schema.description));
  const isMany = schema.type === "array";
  const choices = choicesOf(isMany ? schema.items : schema);
  if (choices) {
    const option = (/** @type {(typeof choices)[number]} */ choice) => {
      const defaultChecked = [value].flat().includes(choice.const);
      const input = h("input", { type: isMany ? "checkbox" : "radio", name, value: choice.const, defaultChecked, required: required && !isMany });
      return h("label", { class: "choice" }, input, h("span", null, choice.title ?? choice.const, choice.description && h("small", null, choice.description)));
    };
    return h("fieldset", null, h("legend", null, title), hint, choices.map(option));
  }
  if (schema.type === "boolean") {
    return h("label", { class: "choice" }, h("input", { type: "checkbox", name, defaultChecked: value }), h("span", null, title, hint));
  }
  const kind = isNumeric(schema) ? { type: "number", step: "any" } : { type: INPUT_TYPES[schema.format] ?? "text" };
  const defaultValue = schema.format === "date-time" && value ? inLocalTime(value) : value;
  return h("label", { class: "field" }, title, hint, h("input", /** @type {Json} */ ({ name, required, defaultValue, ...kind })));
}

/** @param {FormData} data @param {string} name @param {Json} schema @returns {unknown} */
function valueOf(data, name, schema) {
  if (schema.type === "boolean") return data.has(name);
  if (schema.type === "array") return data.has(name) || !schema.minItems ? data.getAll(name) : undefined;
  const text = String(data.get(name) ?? "");
  if (!text) return undefined;
  return isNumeric(schema) ? Number(text) : schema.format === "date-time" ? new Date(text).toJSON() : text;
}

/** A schema's pattern may match anywhere, unlike an input's. One that cannot be read is left to the agent. @param {string} text @param {string} pattern */
function matches(text, pattern) {
  for (const flags of ["u", ""]) {
    try {
      return new RegExp(pattern, flags).test(text);
    } catch {
      continue;
    }
  }
  return true;
}

/** What the browser does not check by itself. @param {Json} value @param {Json} schema @param {boolean} required @returns {string} */
function flawOf(value, schema, required) {
  const limit = (/** @type {string} */ name) => schema[name] ?? NaN;
  if (schema.type === "array") {
    const count = value?.length ?? 0;
    if (count < limit("minItems") && (required || count)) return `Choose at least ${schema.minItems}.`;
    if (count > limit("maxItems")) return `Choose at most ${schema.maxItems}.`;
  } else if (typeof value === "number") {
    if (schema.type === "integer" && !Number.isSafeInteger(value)) return "Enter a whole number.";
    if (value < limit("minimum")) return `Enter ${schema.minimum} or more.`;
    if (value > limit("maximum")) return `Enter ${schema.maximum} or less.`;
  } else if (typeof value === "string") {
    if ([...value].length < limit("minLength")) return `Enter at least ${schema.minLength} characters.`;
    if ([...value].length > limit("maxLength")) return `Enter at most ${schema.maxLength} characters.`;
    if (schema.pattern && !matches(value, schema.pattern)) return `It must match ${schema.pattern}`;
  }
  return "";
}

/** @param {{question: Question}} props */
export function Form({ question }) {
  const { properties, required } = question.params.requestedSchema ?? {};
  const fields = Object.entries(properties ?? {});
  const isRequired = (/** @type {string} */ name) => Boolean(required?.includes(name));
  /** Reads the values, and tells each input what is wrong with its own. @param {HTMLFormElement} form */
  const read = (form) => {
    const data = new FormData(form);
    const content = Object.fromEntries(fields.map(([name, schema]) => [name, valueOf(data, name, schema)]));
    // A field's name hides the form's own property of that name.
    for (const input of Element.prototype.querySelectorAll.call(form, "input")) {
      const { name } = /** @type {HTMLInputElement} */ (input);
      /** @type {HTMLInputElement} */ (input).setCustomValidity(flawOf(content[name], properties[name], isRequired(name)));
    }
    return content;
  };
  const onInput = (/** @type {Event} */ event) => void (question.typed.value = read(/** @type {HTMLFormElement} */ (event.currentTarget)));
  const onSubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const form = /** @type {HTMLFormElement} */ (event.currentTarget);
    const content = read(form);
    if (HTMLFormElement.prototype.reportValidity.call(form)) question.choose("Send answer", { action: "accept", content });
  };
  const choices = [{ label: "Send answer", look: "primary" }, { label: "Decline", act: () => question.choose("Decline", { action: "decline" }) }];
  const typed = question.typed.value;
  const inputs = fields.map(([name, schema]) => h(Field, { name, schema, required: isRequired(name), value: typed ? typed[name] : schema.default }));
  // An edit would not change an answer that already waits.
  const all = h("fieldset", { class: "inputs", disabled: Boolean(question.answer || question.ending) }, inputs);
  return h("form", { noValidate: true, onInput, onSubmit }, all, h(Actions, { question, choices }));
}
