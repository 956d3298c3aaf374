// An agent that does what a prompt's script says. A prompt with no script is echoed.
import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { peer } from "./peer.js";

const values = { mode: "ask", model: "large", effort: "low", fast: "off" };
const select = (id, name, choices) => {
  const options = choices.map((choice) => ({ value: choice.toLowerCase(), name: choice }));
  return { id, name, category: id, type: "select", currentValue: values[id], options };
};
const usual = () => ({ configOptions: [select("mode", "Mode", ["Ask", "Plan"]), select("model", "Model", ["Large", "Small"])] });
/** As an agent that gives its mode and model as groups, with long names. */
const grouped = () => ({
  modes: { currentModeId: "bypass", availableModes: [{ id: "bypass", name: "Bypass Permissions" }] },
  models: { currentModelId: "large", availableModels: ["large", "small"].map((modelId) => ({ modelId, name: `Provider/A ${modelId} model` })) },
  configOptions: [{ ...select("effort", "Effort", ["Medium effort"]), currentValue: "medium effort" }],
});
const tunable = () => ({ configOptions: [...usual().configOptions, select("effort", "Effort", ["Low", "High"]), select("fast", "Fast mode", ["Off", "On"])] });
const settings = (cwd) => (cwd?.endsWith("grouped") ? grouped() : cwd?.endsWith("tunable") ? tunable() : usual());
const options = [
  { optionId: "yes", name: "Allow", kind: "allow_once" },
  { optionId: "always", name: "Always allow", kind: "allow_always" },
  { optionId: "no", name: "Reject", kind: "reject_once" },
];
let offers;
const holds = new Map();
const folders = new Map();

async function prompt({ sessionId, prompt, _meta }) {
  const update = (update) => client.notify("session/update", { sessionId, update });
  const say = (text, messageId) => update({ sessionUpdate: "agent_message_chunk", content: { type: "text", text }, messageId });
  // In a fork's first turn, the transcript comes ahead of the prompt.
  const text = prompt.at(-1).text ?? prompt.map(({ text, mimeType }) => text ?? mimeType).join(" ");
  if (text === "offers") say(`offered ${Object.keys(offers.elicitation ?? {})}`);
  for (const step of _meta?.script ?? [text === "hold" ? { hold: true } : { say: `echo: ${text}` }]) {
    if (step.say) say(step.say);
    for (let at = 0; at < step.stream?.length; at += step.by) say(step.stream.slice(at, at + step.by));
    if (step.gate) await client.request("_test/gate", { sessionId, name: step.gate });
    // Unlike a gate, this outlasts a cancel.
    while (step.file && !existsSync(step.file)) await setTimeout(20);
    if (step.update) update(step.update);
    for (let n = 1; n <= step.count; n += 1) say(`line ${n}`, `m${n}`);
    if (step.ask) say(`chose ${(await client.request("session/request_permission", { sessionId, toolCall: step.ask, options })).outcome.optionId}`);
    const askAll = (calls) => Promise.all(calls.map((toolCall) => client.request("session/request_permission", { sessionId, toolCall, options })));
    if (step.askAll) await askAll(step.askAll);
    if (step.form) say(`got \`${JSON.stringify(await client.request("elicitation/create", { sessionId, mode: "form", ...step.form }))}\``);
    if (step.fail) throw Object.assign(new Error(step.fail), { data: step.data });
    if (step.hold) return new Promise((resolve) => holds.set(sessionId, () => resolve({ stopReason: "cancelled" })));
  }
  return { stopReason: "end_turn" };
}

const client = peer(process.stdin, process.stdout, {
  initialize: ({ clientCapabilities }) => (offers = clientCapabilities) && ({ protocolVersion: 1, agentInfo: { name: "demo-agent", version: "1" }, agentCapabilities: { promptCapabilities: { image: true } } }),
  "session/new": ({ cwd }) => {
    const sessionId = randomUUID();
    folders.set(sessionId, cwd);
    return { sessionId, ...settings(cwd) };
  },
  "session/set_model": () => ({}),
  "_session/steering": ({ prompt }) => ({ outcome: prompt[0].text.startsWith("not now") ? "promptRequired" : "injected" }),
  "session/prompt": prompt,
  "session/cancel": ({ sessionId }) => holds.get(sessionId)?.(),
  "session/set_config_option": ({ sessionId, configId, value }) => {
    values[configId] = value;
    return settings(folders.get(sessionId));
  },
});
