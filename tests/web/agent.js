// An agent that does what a prompt's script says. A prompt with no script is echoed.
import { randomUUID } from "node:crypto";
import { peer } from "./peer.js";

const values = { mode: "ask", model: "large" };
const select = (id, name, choices) => {
  const options = choices.map((choice) => ({ value: choice.toLowerCase(), name: choice }));
  return { id, name, category: id, type: "select", currentValue: values[id], options };
};
const settings = () => ({ configOptions: [select("mode", "Mode", ["Ask", "Plan"]), select("model", "Model", ["Large", "Small"])] });
const options = [
  { optionId: "yes", name: "Allow", kind: "allow_once" },
  { optionId: "always", name: "Always allow", kind: "allow_always" },
  { optionId: "no", name: "Reject", kind: "reject_once" },
];
const holds = new Map();

async function prompt({ sessionId, prompt, _meta }) {
  const update = (update) => client.notify("session/update", { sessionId, update });
  const say = (text, messageId) => update({ sessionUpdate: "agent_message_chunk", content: { type: "text", text }, messageId });
  // In a fork's first turn, the transcript comes ahead of the prompt.
  const text = prompt.at(-1).text;
  for (const step of _meta?.script ?? [text === "hold" ? { hold: true } : { say: `echo: ${text}` }]) {
    if (step.say) say(step.say);
    for (let at = 0; at < step.stream?.length; at += step.by) say(step.stream.slice(at, at + step.by));
    if (step.gate) await client.request("_test/gate", { sessionId, name: step.gate });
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
  initialize: () => ({ protocolVersion: 1, agentInfo: { name: "demo-agent", version: "1" }, agentCapabilities: {} }),
  "session/new": () => ({ sessionId: randomUUID(), ...settings() }),
  "session/prompt": prompt,
  "session/cancel": ({ sessionId }) => holds.get(sessionId)?.(),
  "session/set_config_option": ({ configId, value }) => {
    values[configId] = value;
    return settings();
  },
});
