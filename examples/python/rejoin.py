"""A binding for the part of rejoin.h that a small host needs.

Set REJOIN_LIBRARY if the system does not find librejoin.so.
"""

from __future__ import annotations

import atexit
import ctypes
import itertools
import os
import select
import threading
import traceback
import weakref
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_uint64, c_void_p
from typing import Any

OK = 0
ERR_CANCELLED = 6
ERR_FAILED = 19
_FOREVER = 2**64 - 1
_EXIT_TIMEOUT_MS = 2000
# A signal that comes just before one of Python's waits is handled only after it.
_SIGNAL_CHECK_MS = 200


class Error(Exception):
    """A failed call. `status` is its REJOIN_ERR_* number."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Str(ctypes.Structure):
    _fields_ = (("ptr", c_void_p), ("len", ctypes.c_size_t))

    @classmethod
    def of(cls, text: str) -> _Str:
        data = text.encode()
        view = cls(ctypes.cast(c_char_p(data), c_void_p), len(data))
        view.keeps_alive = data
        return view

    def text(self) -> str:
        return ctypes.string_at(self.ptr, self.len).decode()


# CDLL releases the GIL during each call, so callbacks can run while one waits.
_library = ctypes.CDLL(os.environ.get("REJOIN_LIBRARY", "librejoin.so"))


def _function(name: str, result: Any, *parameters: Any) -> Any:
    function = _library[f"rejoin_{name}"]
    function.restype, function.argtypes = result, parameters
    return function


def _raise_for(status: int, *_call: object) -> None:
    if status != OK:
        raise Error(status, _last_error().decode())


def _checked(name: str, *parameters: Any) -> Any:
    function = _function(name, c_int, *parameters)
    function.errcheck = _raise_for
    return function


_Handle, _Out = c_void_p, POINTER(c_void_p)
_PromptCallback = CFUNCTYPE(None, c_void_p, _Handle, _Handle, _Handle)
_WorkCallback = CFUNCTYPE(c_int, c_void_p, _Handle, _Handle, _Handle)
_Destructor = CFUNCTYPE(None, c_void_p)

_last_error = _function("last_error", c_char_p)
_fail = _function("fail", c_int, c_int, c_char_p)
_shutdown = _function("shutdown", c_int, c_uint64)
_agent_new = _checked(
    "agent_new", c_char_p, c_char_p, _PromptCallback, c_void_p, _Destructor, _Out
)
_agent_free = _function("agent_free", None, _Handle)
_config_new = _checked("config_new", _Out)
_config_set_agent = _checked("config_set_agent", _Handle, _Handle)
_config_free = _function("config_free", None, _Handle)
_host_new = _checked("host_new", _Handle, c_char_p, _Out)
_host_serve = _checked("host_serve_and_close", _Handle, c_int, c_int, _Handle)
_host_close = _checked("host_close", _Handle)
_host_free = _function("host_free", None, _Handle)
_session_new = _checked("session_new", _Handle, c_char_p, _Out)
_session_open = _checked("session_open", _Handle, c_char_p, _Out)
_session_id = _function("session_id", c_char_p, _Handle)
_session_prompt = _checked(
    "session_prompt_text", _Handle, _Str, _Handle, c_uint64, _Out
)
_session_free = _function("session_free", None, _Handle)
_deny_sensitive = _function("approver_deny_sensitive", _Handle)
_pending_descriptor = _checked("pending_descriptor", _Handle, POINTER(c_int))
_pending_wait = _checked("pending_wait", _Handle, c_uint64, _Out)
_pending_free = _function("pending_free", None, _Handle)
_prompt_text = _function("prompt_text", _Str, _Handle)
_answer_text = _function("answer_text", _Str, _Handle)
_answer_set_text = _checked("answer_set_text", _Handle, _Str)
_answer_free = _function("answer_free", None, _Handle)
_turn_start = _function("turn_start", c_int, _Handle, _WorkCallback, c_void_p, c_void_p)
_work_say = _checked("work_say", _Handle, _Str)
_work_sleep = _checked("work_sleep", _Handle, c_uint64)

# The interpreter ends any thread that enters it once it is finalizing, which would
# abort the process. This runs before that, and no callback starts after it.
atexit.register(_shutdown, _EXIT_TIMEOUT_MS)


def _new(constructor: Any, *arguments: object) -> c_void_p:
    handle = c_void_p()
    constructor(*arguments, byref(handle))
    return handle


class Work:
    """A running turn, until its agent returns. After a cancel its calls raise."""

    def __init__(self, handle: int) -> None:
        self._handle: int | None = handle

    def say(self, text: str) -> None:
        """Streams a chunk of the answer."""
        _work_say(self._handle, _Str.of(text))

    def sleep(self, seconds: float) -> None:
        """Sleeps, unless the turn is cancelled."""
        _work_sleep(self._handle, max(0, round(seconds * 1000)))


Agent = Callable[[Work, str], str]

# C holds only a number. The callbacks are the module's, so they are never collected
# while the library may call them.
_agents: dict[int, Agent] = {}
_numbers = itertools.count(1)


def _run_work(number: int, handle: int, prompt: int, answer: int) -> int:
    work = Work(handle)
    try:
        text = _agents[number](work, _prompt_text(prompt).text())
        _answer_set_text(answer, _Str.of(text))
    # ctypes would print an exception that escapes, and return any number.
    except BaseException as error:
        why = traceback.format_exception_only(error)[-1].strip()
        return int(_fail(0, why.encode(errors="replace")))
    finally:
        work._handle = None
    return OK


def _start_turn(number: int, _context: int, _prompt: int, turn: int) -> None:
    _turn_start(turn, _on_work, number, None)


_on_work = _WorkCallback(_run_work)
_on_prompt = _PromptCallback(_start_turn)
_on_release = _Destructor(_agents.pop)


class Host:
    """A directory of sessions. Leaving its `with` cancels their turns and syncs."""

    def __init__(self, directory: str, name: str, agent: Agent) -> None:
        number = next(_numbers)
        _agents[number] = agent
        handle = _new(_agent_new, name.encode(), b"1", _on_prompt, number, _on_release)
        config = _new(_config_new)
        try:
            _config_set_agent(config, handle)
            self._handle = _new(_host_new, config, os.fsencode(directory))
        finally:
            _config_free(config)
            _agent_free(handle)
        # Not in `__exit__` or at exit, when another thread may still be using it.
        weakref.finalize(self, _host_free, self._handle).atexit = False

    def __enter__(self) -> Host:
        return self

    def __exit__(self, *_exception: object) -> None:
        _host_close(self._handle)

    def new_session(self, cwd: str) -> str:
        """Creates a session, and returns its id."""
        session = _new(_session_new, self._handle, os.fsencode(cwd))
        try:
            return str(_session_id(session).decode())
        finally:
            _session_free(session)

    def prompt(self, session_id: str, text: str) -> str:
        """Waits for a turn's answer. An exception, as from Ctrl-C, cancels the turn."""
        session = _new(_session_open, self._handle, session_id.encode())
        pending = answer = c_void_p()
        try:
            pending = _new(
                _session_prompt, session, _Str.of(text), _deny_sensitive(), _FOREVER
            )
            # Python handles signals during its own waits, and not during the library's.
            descriptor, answered = c_int(), select.poll()
            _pending_descriptor(pending, byref(descriptor))
            answered.register(descriptor.value, select.POLLIN)
            while not answered.poll(_SIGNAL_CHECK_MS):
                pass
            answer = _new(_pending_wait, pending, 0)
            return str(_answer_text(answer).text())
        finally:
            _answer_free(answer)
            _pending_free(pending)
            _session_free(session)

    def serve_stdio(self) -> None:
        """Serves an ACP client until its input ends, and closes the host."""
        errors: list[Error] = []
        served = threading.Event()

        def serve() -> None:
            try:
                _host_serve(self._handle, 0, 1, None)
            except Error as error:
                errors.append(error)
            finally:
                served.set()

        # On a thread, so that this one can take a signal.
        thread = threading.Thread(target=serve, daemon=True)
        try:
            thread.start()
            while not served.wait(_SIGNAL_CHECK_MS / 1000):
                pass
        finally:
            _host_close(self._handle)
            # It writes the answers of the turns that the close has cancelled.
            if thread.ident is not None:
                served.wait()
        if errors:
            raise errors[0]
