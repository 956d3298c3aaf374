"""Programs that exit while a callback runs."""

import json
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SOURCES = Path(__file__).parent.parent

# The main thread returns in the middle of a turn, with the host still open.
PROGRAM = """
import sys, threading, time
import rejoin

started = threading.Event()

def cooperative(work, prompt):
    started.set()
    try:
        while True:
            work.say("more")
            work.sleep(0.001)
    except rejoin.Error as error:
        print("cancelled" if error.status == rejoin.ERR_CANCELLED else error)
        raise

def stubborn(work, prompt):
    started.set()
    while True:
        time.sleep(0)

class SlowToFinalize:
    # It lets go of the GIL while the interpreter is finalizing.
    def __del__(self, sleep=time.sleep):
        sleep(0.2)

sys.slow = SlowToFinalize()
host = rejoin.Host(sys.argv[1], "test", globals()[sys.argv[2]])
session = host.new_session("/")

def prompt():
    try:
        host.prompt(session, "go")
    except rejoin.Error:
        pass

threading.Thread(target=prompt, daemon=True).start()
started.wait()
sys.exit(7)
"""


class ExitTest(unittest.TestCase):
    def setUp(self) -> None:
        # A test that hangs is killed.
        signal.alarm(120)
        self.addCleanup(signal.alarm, 0)
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.directory = scratch.name

    def exit_during(self, agent: str) -> tuple[int, str, str]:
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM, self.directory, agent],
            cwd=SOURCES,
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stdout, done.stderr

    def test_an_exit_cancels_the_turn_and_waits_for_it(self) -> None:
        self.assertEqual(self.exit_during("cooperative"), (7, "cancelled\n", ""))

    def test_an_exit_survives_a_callback_that_never_returns(self) -> None:
        self.assertEqual(self.exit_during("stubborn"), (7, "", ""))

    def test_the_echo_agent_answers_its_open_turn_on_sigterm(self) -> None:
        with subprocess.Popen(
            [sys.executable, SOURCES / "echo_agent.py", self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as agent:

            def send(method: str, **params: object) -> None:
                request = {"jsonrpc": "2.0", "id": 1, "method": method}
                line = json.dumps({**request, "params": params})
                print(line, file=agent.stdin, flush=True)

            def read_until(part: str) -> dict:
                return json.loads(next(line for line in agent.stdout if part in line))

            send("initialize", protocolVersion=1)
            read_until("result")
            send("session/new", cwd="/", mcpServers=[])
            session = read_until("result")["result"]["sessionId"]
            prompt = [{"type": "text", "text": "word " * 10_000}]
            send("session/prompt", sessionId=session, prompt=prompt)
            read_until("agent_message_chunk")
            agent.terminate()
            answer = read_until('"id":1')
            self.assertEqual(answer["result"]["stopReason"], "cancelled")
            self.assertEqual(agent.wait(), 0)
