// JSON-RPC on lines, for the tests' agent and editor.
import { createInterface } from "node:readline";

export function peer(input, output, handlers) {
  const pending = new Map();
  let lastId = 0;
  const send = (message) => output.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  createInterface({ input }).on("line", async (line) => {
    const { id, method, params, result, error } = JSON.parse(line);
    if (!method) return error ? pending.get(id).reject(new Error(error.message)) : pending.get(id).resolve(result);
    try {
      // A request with no handler stays open.
      const result = await handlers[method]?.(params);
      if (id !== undefined && result) send({ id, result });
    } catch ({ message, data }) {
      send({ id, error: { code: -32603, message, data } });
    }
  });
  return {
    notify: (method, params) => send({ method, params }),
    request: (method, params) =>
      new Promise((resolve, reject) => {
        pending.set(++lastId, { resolve, reject });
        send({ id: lastId, method, params });
      }),
  };
}
