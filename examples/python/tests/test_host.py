"""The binding, in this process."""

import tempfile
import unittest
import weakref

import rejoin


class HostTest(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.directory = scratch.name

    def test_a_session_outlives_its_host(self) -> None:
        with rejoin.Host(self.directory, "test", lambda _, text: text.upper()) as host:
            session = host.new_session("/")
            self.assertEqual(host.prompt(session, "héllo ☃"), "HÉLLO ☃")
        with rejoin.Host(self.directory, "test", lambda _, text: text * 2) as host:
            self.assertEqual(host.prompt(session, "ab"), "abab")

    def test_an_exception_fails_only_its_turn(self) -> None:
        with rejoin.Host(self.directory, "test", lambda _, n: str(int(n))) as host:
            session = host.new_session("/")
            with self.assertRaisesRegex(rejoin.Error, "ValueError") as raised:
                host.prompt(session, "one")
            self.assertEqual(raised.exception.status, rejoin.ERR_FAILED)
            self.assertEqual(host.prompt(session, "01"), "1")

    def test_a_handle_that_is_kept_too_long_raises(self) -> None:
        kept: list[rejoin.Work] = []

        def keep(work: rejoin.Work, _prompt: str) -> str:
            kept.append(work)
            return ""

        with rejoin.Host(self.directory, "test", keep) as host:
            host.prompt(host.new_session("/"), "hello")
        with self.assertRaisesRegex(rejoin.Error, "`work` is NULL"):
            kept[0].say("late")
        with self.assertRaisesRegex(rejoin.Error, "closed"):
            host.new_session("/")

    def test_a_host_that_cannot_open_releases_its_agent(self) -> None:
        def agent(_work: rejoin.Work, prompt: str) -> str:
            return prompt

        alive = weakref.ref(agent)
        with self.assertRaisesRegex(rejoin.Error, "directory"):
            rejoin.Host(__file__, "test", agent)
        del agent
        self.assertIsNone(alive())
