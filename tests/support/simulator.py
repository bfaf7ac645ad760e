"""Runs the simulator that $SIM names, with the libraries of $SANITIZERS preloaded if it is set."""

import json
import os
import shlex
import subprocess
import tempfile
import unittest

STOPPED = 70  # the simulator's own exit status


def sim(*words, env=None, timeout=120):
    environment = os.environ | (env or {})
    if "SANITIZERS" in environment:
        environment["LD_PRELOAD"] = environment["SANITIZERS"]
        environment["ASAN_OPTIONS"] = "detect_leaks=0:abort_on_error=1"
        environment["UBSAN_OPTIONS"] = "abort_on_error=1"
    return subprocess.run(
        [os.environ["SIM"], *map(str, words)],
        env=environment,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
        check=False,
    )


def replay(result):
    """Runs the command that a failed run printed."""
    (command,) = result.stderr.split("sim: replay with: ./bazelw run //tests/sim --")[1:]
    return sim(*shlex.split(command.splitlines()[0]))


def run_cases(only, *flags, env=None):
    """Runs the cases of the GoogleTest program $PROGRAM that match, the disabled ones too."""
    choice = [f"--gtest_filter={only}", "--gtest_also_run_disabled_tests", "--gtest_brief=1"]
    return sim(*flags, os.environ["PROGRAM"], *choice, env=env, timeout=None)


class CasesTest(unittest.TestCase):
    """Assertions on what run_cases returns."""

    def assert_passes(self, done, seeds=1, cases=1):
        self.assertEqual(done.returncode, 0, done.stdout[-2000:] + done.stderr)
        self.assertEqual(done.stdout.count(f"[  PASSED  ] {cases} test"), seeds)

    def launches(self, run, *arguments):
        """Returns the simulator's report on a passing run(*arguments), and the run's output."""
        with tempfile.NamedTemporaryFile(dir=os.environ.get("TEST_TMPDIR")) as report:
            done = run(*arguments, "--report", report.name)
            self.assert_passes(done)
            with open(report.name) as text:
                return json.load(text), done.stdout

    def assert_fails_with(self, done, text):
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertIn(text, done.stdout)
