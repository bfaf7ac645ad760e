"""The simulator passes a correct exchange, and catches each broken one within 100 seeds."""

import os
import unittest

from simulator import STOPPED, replay, sim

WRONG_RESULT = 1


def run(wire, pattern, flaw):
    return sim("--gpus", "3", "--seeds", "100", os.environ["PROGRAM"], wire, pattern, flaw)


class Protocols(unittest.TestCase):
    def test_the_exchange_passes(self):
        for wire, pattern in [
            ("ll", "all_to_all"),
            ("sentinel", "all_to_all"),
            ("flag", "all_to_all"),
            ("ll", "one_way"),
        ]:
            with self.subTest(wire=wire, pattern=pattern):
                result = run(wire, pattern, "none")
                self.assertEqual((result.returncode, result.stderr), (0, "sim: 100 seeds passed\n"))

    def test_each_flaw_is_caught_and_replays(self):
        for wire, pattern, flaw in [
            ("ll", "all_to_all", "one_stage"),
            ("ll", "all_to_all", "part_of_pack_checked"),
            ("sentinel", "all_to_all", "sentinel_not_escaped"),
            ("sentinel", "all_to_all", "slot_not_reset"),
            ("sentinel", "all_to_all", "reset_without_fence"),
            ("ll", "all_to_all", "epoch_on_host"),
            ("ll", "one_way", "no_acknowledgement"),
            ("flag", "all_to_all", "flag_without_release"),
        ]:
            with self.subTest(flaw):
                self.assert_caught(run(wire, pattern, flaw))

    def assert_caught(self, result):
        self.assertIn(result.returncode, (WRONG_RESULT, STOPPED), result.stderr)
        self.assertRegex(result.stdout + result.stderr, "wrong result|error: deadlock")
        self.assertRegex(result.stderr, r"sim: seed \d+ failed")

        again = replay(result)
        self.assertEqual((again.returncode, again.stdout), (result.returncode, result.stdout))
        if result.returncode == STOPPED:
            self.assertEqual(again.stderr, result.stderr[: result.stderr.index("sim: seed ")])
