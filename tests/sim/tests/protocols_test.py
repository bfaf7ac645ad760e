"""The simulator passes a correct exchange, and catches each broken one within 100 seeds."""

import os
import unittest

from simulator import STOPPED, replay, sim

WRONG_RESULT = 1


def run(wire, pattern, flaw):
    return sim("--gpus", "3", "--seeds", "100", os.environ["PROGRAM"], wire, pattern, flaw)


class Protocols(unittest.TestCase):
    def assert_passes(self, wire, pattern="all_to_all"):
        result = run(wire, pattern, "none")
        self.assertEqual((result.returncode, result.stderr), (0, "sim: 100 seeds passed\n"))

    def assert_caught(self, wire, flaw, pattern="all_to_all"):
        result = run(wire, pattern, flaw)
        self.assertIn(result.returncode, (WRONG_RESULT, STOPPED), result.stderr)
        self.assertRegex(result.stdout + result.stderr, "wrong result|error: deadlock")
        self.assertRegex(result.stderr, r"sim: seed \d+ failed")

        again = replay(result)
        self.assertEqual((again.returncode, again.stdout), (result.returncode, result.stdout))
        if result.returncode == STOPPED:
            self.assertEqual(again.stderr, result.stderr[: result.stderr.index("sim: seed ")])

    def test_the_exchange_passes_with_epochs(self):
        self.assert_passes("ll")

    def test_the_exchange_passes_with_sentinels(self):
        self.assert_passes("sentinel")

    def test_the_exchange_passes_with_a_released_flag(self):
        self.assert_passes("flag")

    def test_the_exchange_passes_one_way(self):
        self.assert_passes("ll", "one_way")

    def test_one_stage_is_caught(self):
        self.assert_caught("ll", "one_stage")

    def test_a_flag_checked_on_part_of_a_pack_is_caught(self):
        self.assert_caught("ll", "part_of_pack_checked")

    def test_a_sentinel_that_is_not_escaped_is_caught(self):
        self.assert_caught("sentinel", "sentinel_not_escaped")

    def test_a_slot_that_is_not_reset_is_caught(self):
        self.assert_caught("sentinel", "slot_not_reset")

    def test_a_reset_without_a_fence_is_caught(self):
        self.assert_caught("sentinel", "reset_without_fence")

    def test_an_epoch_kept_on_the_host_is_caught(self):
        self.assert_caught("ll", "epoch_on_host")

    def test_a_one_way_round_with_no_acknowledgement_is_caught(self):
        self.assert_caught("ll", "no_acknowledgement", "one_way")

    def test_a_flag_without_release_is_caught(self):
        self.assert_caught("flag", "flag_without_release")
