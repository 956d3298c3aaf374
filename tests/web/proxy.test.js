// The manual's recipe for nginx, as it is printed there, in front of `rejoin web`.
import assert from "node:assert/strict";
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import { PHONE, World, see, send } from "./world.js";

const skip = spawnSync("nginx", ["-v"]).error && "nginx is not installed";

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

const isListening = (port) => new Promise((resolve) => connect(port, "127.0.0.1").on("error", () => resolve(false)).on("connect", () => resolve(true)).end());

test("the page and a terminal work through nginx", { skip }, async (t) => {
  const world = await World.start(t);
  const [own, port, dir] = [new URL(world.url).host, await freePort(), join(world.dir, ".nginx")];
  mkdirSync(dir);
  const subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE"];
  execFileSync("openssl", ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "key.pem", "-out", "cert.pem", ...subject], { cwd: dir, stdio: "pipe" });
  const [, recipe] = /```nginx\n(.*?)```/s.exec(readFileSync(new URL("../../docs/web.md", import.meta.url), "utf8"));
  const folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((name) => `${name}_temp_path ${name};`).join(" ");
  const server = `listen 127.0.0.1:${port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem; ${recipe.replace("127.0.0.1:7800", own)}`;
  writeFileSync(join(dir, "nginx.conf"), `daemon off; master_process off; error_log stderr emerg; pid pid; events {} http { access_log off; ${folders} server { ${server} } }`);
  const nginx = spawn("nginx", ["-p", dir, "-c", "nginx.conf", "-e", "stderr"], { stdio: ["ignore", "ignore", "inherit"] });
  t.after(() => nginx.kill());
  while (!(await isListening(port))) assert.equal(nginx.exitCode, null);
  await world.killServer();
  await world.serve(own, "--public-url", `https://localhost:${port}`);

  const id = await world.session();
  const page = await world.device(id, { ...PHONE, ignoreHTTPSErrors: true });
  await send(page, "from a phone");
  await see(page, "echo: from a phone");

  const { token } = JSON.parse(world.rejoin("share", id, "--scope", "control", "--json"));
  const env = { ...process.env, REJOIN_TOKEN: token, SSL_CERT_FILE: join(dir, "cert.pem") };
  execFileSync(process.env.REJOIN, ["attach", "--connect", `wss://localhost:${port}/acp`], { env, input: "from a terminal\n" });
  await see(page, "echo: from a terminal");
});
