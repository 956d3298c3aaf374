"""An ACP agent on standard input and output. It repeats each prompt word by word.

Usage: python3 echo_agent.py [DIRECTORY]
"""

import contextlib
import signal
import sys

import rejoin


def repeat(work: rejoin.Work, prompt: str) -> str:
    words = prompt.split()
    for word in words:
        work.say(f"{word} ")
        work.sleep(0.02)
    return f"({len(words)} words)"


def main() -> None:
    # By default SIGTERM skips both `with` and `atexit`.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    directory = sys.argv[1] if len(sys.argv) > 1 else "sessions"
    with (
        contextlib.suppress(KeyboardInterrupt),
        rejoin.Host(directory, "python-echo", repeat) as host,
    ):
        host.serve_stdio()


if __name__ == "__main__":
    main()
