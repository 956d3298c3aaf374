#!/usr/bin/env python3
"""Drives examples/c/model_agent as an editor would, against a mock of the model.

Usage: drive-model-agent.py AGENT
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

AGENT = sys.argv.pop()


class Request:
    """One request to the mock, which the test answers piece by piece."""

    def __init__(self, connection):
        self.connection = connection
        self.headers = {}
        with connection.makefile("rb") as stream:
            stream.readline()
            while line := stream.readline().decode().strip():
                name, value = line.split(": ", 1)
                self.headers[name.lower()] = value
            self.body = json.loads(stream.read(int(self.headers["content-length"])))

    def contents(self):
        return [message["content"] for message in self.body["messages"]]

    def begin(self, status=200):
        head = f"HTTP/1.1 {status} X\r\nTransfer-Encoding: chunked\r\n\r\n"
        self.connection.sendall(head.encode())

    def send(self, text):
        # A chunk for each byte, so that lines and characters arrive in pieces.
        self.connection.sendall(b"".join(b"1\r\n%c\r\n" % b for b in text.encode()))

    def delta(self, finish=None, **delta):
        chunk = {"choices": [{"delta": delta, "finish_reason": finish}]}
        self.send(f"data: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n")

    def end(self):
        self.connection.sendall(b"0\r\n\r\n")
        self.connection.close()

    def say(self, text, finish="stop"):
        self.begin()
        self.delta(finish, content=text)
        self.send("data: [DONE]\n\n")
        self.end()

    def call(self, command):
        arguments = json.dumps({"command": command})
        first = {"name": "shell", "arguments": arguments[:5]}
        rest = {"arguments": arguments[5:]}
        self.begin()
        self.delta(tool_calls=[{"index": 0, "id": "c1", "function": first}])
        self.delta("tool_calls", tool_calls=[{"index": 0, "function": rest}])
        self.end()


class ModelAgent(unittest.TestCase):
    def setUp(self):
        # A test that hangs is killed.
        signal.alarm(120)
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.model = socket.create_server(("127.0.0.1", 0))
        self.addCleanup(self.model.close)
        self.session = {}
        self.start()
        self.send("session/new", cwd=str(self.folder), mcpServers=[])
        self.session = {"sessionId": self.response()["result"]["sessionId"]}

    def tearDown(self):
        self.agent.communicate()
        # The sanitizers report by the exit status.
        self.assertEqual(self.agent.returncode, 0)

    def start(self):
        url = f"http://127.0.0.1:{self.model.getsockname()[1]}/v1/chat/completions"
        self.agent = subprocess.Popen(
            [AGENT, url, "mock", self.folder / "sessions"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "OPENAI_API_KEY": "key", "no_proxy": "127.0.0.1"},
            encoding="utf-8",
        )
        self.send("initialize", protocolVersion=1)
        self.response()

    def write(self, **message):
        line = json.dumps({"jsonrpc": "2.0", **message})
        print(line, file=self.agent.stdin, flush=True)

    def send(self, method, **params):
        self.write(id="request", method=method, params={**self.session, **params})

    def read_until(self, part):
        for line in self.agent.stdout:
            if part in line:
                return json.loads(line)
        self.fail(f"the agent ended before {part}")

    def response(self):
        return self.read_until('"id":"request"')

    def stop_reason(self):
        return self.response()["result"]["stopReason"]

    def next_request(self):
        connection, _ = self.model.accept()
        self.addCleanup(connection.close)
        return Request(connection)

    def prompt(self, text):
        self.send("session/prompt", prompt=[{"type": "text", "text": text}])
        return self.next_request()

    def question(self):
        return self.read_until("session/request_permission")

    def choose(self, question, option):
        outcome = {"outcome": "selected", "optionId": option}
        self.write(id=question["id"], result={"outcome": outcome})

    def test_text_is_streamed_before_the_reply_ends(self):
        request = self.prompt("hello")
        self.assertEqual(request.headers["authorization"], "Bearer key")
        request.begin()
        request.delta(content="héllo ☃")
        self.read_until("héllo ☃")
        request.delta("length")
        request.end()
        self.assertEqual(self.stop_reason(), "max_tokens")

    def test_a_command_runs_only_once_it_is_allowed(self):
        command = r"touch made; printf 'out\377'; exit 3"
        self.prompt("make it").call(command)
        self.choose(self.question(), "reject")
        request = self.next_request()
        self.assertIn("did not allow", request.contents()[-1])
        request.call(command)
        question = self.question()
        self.assertEqual(question["params"]["toolCall"]["title"], command)
        self.assertFalse((self.folder / "made").exists())
        self.choose(question, "allow")
        request = self.next_request()
        self.assertEqual(
            request.body["messages"][-1],
            {"role": "tool", "tool_call_id": "c1", "content": "out?(exit status 3)"},
        )
        self.assertTrue((self.folder / "made").exists())
        request.say("done")
        self.assertEqual(self.stop_reason(), "end_turn")

    def test_a_cancel_in_mid_read_hangs_up_on_the_model(self):
        request = self.prompt("think")
        request.begin()
        request.delta(content="so far")
        self.read_until("so far")
        self.write(method="session/cancel", params=self.session)
        self.assertEqual(self.stop_reason(), "cancelled")
        # Abandoned work would still hold the connection.
        request.connection.settimeout(10)
        self.assertEqual(request.connection.recv(1), b"")
        self.prompt("again").say("fine")
        self.assertEqual(self.stop_reason(), "end_turn")

    def test_the_context_is_back_after_a_kill(self):
        self.prompt("I am Ada").say("Hello, Ada")
        self.response()
        self.prompt("never answered")
        self.agent.kill()
        self.agent.communicate()
        self.start()
        self.send("session/load", cwd=str(self.folder), mcpServers=[])
        self.response()
        request = self.prompt("Who am I?")
        self.assertEqual(
            request.contents(),
            ["I am Ada", "Hello, Ada", "never answered", "Who am I?"],
        )
        request.say("Ada")
        self.assertEqual(self.stop_reason(), "end_turn")

    def test_a_bad_reply_fails_the_turn_with_its_cause(self):
        call = {"choices": [{"delta": {"tool_calls": [{"index": -1}]}}]}
        for status, body, cause in [
            (401, '{\n"error":{"message":"wrong key"}}', "HTTP 401: wrong key"),
            (200, 'data: {"error":{"message":"overloaded"}}\n', "overloaded"),
            (200, "data: {\n", "not JSON"),
            (200, "data: {}\n", "cut short"),
            (200, f"data: {json.dumps(call)}\n", "out of order"),
        ]:
            request = self.prompt("hello")
            request.begin(status)
            request.send(body)
            # The agent may have hung up already.
            with contextlib.suppress(ConnectionError):
                request.end()
            self.assertIn(cause, json.dumps(self.response()["error"]))


unittest.main()
