// An agent's request that the user open a link, as for a sign-in. Nothing is fetched until the user taps.

import { Fragment, h } from "../vendor/preact/preact.mjs";
import { Actions } from "./actions.js";
import { Exact } from "./text.js";

/** @import {Question} from "../questions.js" */

/** @param {{question: Question}} props */
export function SignIn({ question }) {
  const given = String(question.params.url);
  const url = URL.canParse(given) ? new URL(given) : null;
  const decline = { label: "Decline", act: () => question.choose("Decline", { action: "decline" }) };
  // As the browser reads it, so that a name in another script cannot pass for a known one.
  const address = h("p", { class: "code" }, h(Exact, { text: url?.href ?? given }));
  if (!url || !["https:", "http:"].includes(url.protocol)) {
    return h(Fragment, null, address, h("p", { class: "failure" }, "This is not a web address, so it cannot be opened here."), h(Actions, { question, choices: [decline] }));
  }
  const open = () => {
    question.choose("Open link", { action: "accept" });
    window.open(url, "_blank", "noopener,noreferrer");
  };
  const isLocal = /^(localhost|127\.[\d.]+|\[::1\])$/.test(url.hostname);
  const warning = isLocal ? " It works only on the agent's computer." : url.protocol === "http:" && " It is not encrypted.";
  const choices = [{ label: "Open link", look: "primary", act: open }, decline];
  return h(Fragment, null, h("p", null, "The link leads to ", h("b", null, url.host), ".", warning), address, h(Actions, { question, choices, subject: url.href }));
}
