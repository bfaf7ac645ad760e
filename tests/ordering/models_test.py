"""Has Spin search every state of the models, and find the flaw in each broken variant."""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

SPIN, CC = (str(Path(os.environ[name]).absolute()) for name in ["SPIN", "HOST_CC"])

OVERWRITES = "assertion violated slot_is_free"
TAKES_AN_OLD_PACK = "assertion violated pack_is_this_rounds"
HANGS = "invalid end state"


def search(model, macros, optimize):
    """Returns the verifier's report."""
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree("tests/ordering/models", scratch, dirs_exist_ok=True)
        for command in [
            [SPIN, f"-P{CC} -E -x c", *(f"-D{m}" for m in macros.split()), "-a", f"{model}.pml"],
            [CC, "-w", "-O1" if optimize else "-O0", "-DSAFETY", "pan.c", "-o", "pan"],
            ["./pan", "-m1000000", "-w22"],
        ]:
            done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
            if done.returncode != 0:
                raise RuntimeError(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


class ModelTest(unittest.TestCase):
    def holds(self, model, macros="", large=False):
        with self.subTest(model, macros=macros):
            report = search(model, macros, optimize=large)
            self.assertIn(", errors: 0\n", report)
            self.assertNotRegex(report, "Search not completed|depth too small")
            print(model, macros, re.search(r"\d+ states, stored", report)[0])

    def fails(self, model, macros, *errors):
        """The search stops at the first error, which must be one of these."""
        with self.subTest(model, macros=macros):
            report = search(model, macros, optimize=False)
            self.assertRegex(report, f"pan:1: ({'|'.join(errors)})")


class Rounds(ModelTest):
    def test_are_sound_on_both_wires_for_two_ranks_and_three(self):
        for macros in ["RANKS=2", "RANKS=2 LL", "RANKS=3", "RANKS=3 LL"]:
            self.holds("round", macros)

    def test_need_two_stages(self):
        self.fails("round", "RANKS=2 ONE_STAGE", OVERWRITES)

    def test_need_the_fence_of_sl_next(self):
        self.fails("round", "RANKS=2 NO_FENCE", OVERWRITES)

    def test_must_receive_from_every_rank(self):
        self.fails("round", "RANKS=2 LL NO_DRAIN", OVERWRITES, TAKES_AN_OLD_PACK)

    def test_need_ll_flags_refreshed_twice_in_a_wrap_and_then_a_fence(self):
        self.fails("round", "RANKS=2 LL ONE_REFRESH", TAKES_AN_OLD_PACK)
        self.fails("round", "RANKS=2 LL NO_REFRESH_FENCE", OVERWRITES)


class Tiles(ModelTest):
    def test_are_sound_in_every_order_of_forms(self):
        self.holds("tile")
        self.holds("tile", "WIDE")

    def test_need_two_stages(self):
        self.fails("tile", "ONE_STAGE", OVERWRITES, TAKES_AN_OLD_PACK)

    def test_need_a_barrier_before_the_slots_state_changes(self):
        self.fails("tile", "NO_BARRIER_AFTER_SEND", "assertion violated epoch_is_this_rounds")

    def test_need_a_fence_and_then_a_barrier_between_rounds(self):
        for flaw in ["NO_FENCE", "NO_BARRIER_AFTER_FENCE", "FENCE_AFTER_BARRIER"]:
            self.fails("tile", flaw, OVERWRITES, TAKES_AN_OLD_PACK)


class Headers(ModelTest):
    def test_acknowledge_one_way_calls_and_show_every_mismatch_to_both_ranks(self):
        self.holds("header", large=True)

    def test_need_two_stages(self):
        self.fails("header", "ONE_HEADER_STAGE", HANGS)

    def test_need_two_bits_of_the_calls_number(self):
        self.fails("header", "ONE_BIT_NUMBER", "assertion violated header_is_this_calls")

    def test_need_a_number_that_changes_only_after_its_last_reader(self):
        self.fails("header", "NO_SHARES", "assertion violated number_is_this_calls")

    def test_must_all_have_come_before_a_mismatch_is_raised(self):
        self.fails("header", "EARLY_MISMATCH", HANGS)

    def test_must_be_compared_on_every_lane(self):
        self.fails(
            "header", "ONLY_LANE_0_COMPARES", OVERWRITES, HANGS, "assertion violated ranks_agree"
        )

    def test_need_a_payload_to_match_sends_with_receives(self):
        self.fails("header", "NO_PAYLOAD", HANGS, "assertion violated ranks_agree")

    def test_do_not_acknowledge_a_lanes_second_round(self):
        self.fails("header", "NO_ACKNOWLEDGEMENT", OVERWRITES)

    def test_acknowledge_nothing_without_the_fence_between_calls(self):
        self.fails("header", "NO_FENCE_BETWEEN_CALLS", OVERWRITES)


class Moe(ModelTest):
    def test_is_sound(self):
        self.holds("moe")

    def test_needs_two_stages_of_headers(self):
        self.fails("moe", "ONE_STAGE", OVERWRITES)

    def test_needs_both_kernel_boundaries(self):
        self.fails("moe", "RETURN_IN_THE_RECEIVES_KERNEL", OVERWRITES)
        self.fails("moe", "BEGIN_IN_THE_COMBINES_KERNEL", OVERWRITES)


class Assumptions(ModelTest):
    """The table in docs/concepts.md."""

    def test_ll_needs_the_first_for_several_rounds_in_a_launch(self):
        self.fails("round", "RANKS=2 WITHDRAW=1 ONE_HOP LL", OVERWRITES)
        self.holds("round", "RANKS=3 WITHDRAW=1 ONE_HOP LL ONE_ROUND_A_LAUNCH")

    def test_sentinel_rounds_need_the_first_only_for_two_hops(self):
        self.holds("round", "RANKS=3 WITHDRAW=1 ONE_HOP")
        self.fails("round", "RANKS=3 WITHDRAW=1", OVERWRITES)

    def test_two_hops_need_the_first_even_for_one_round_in_a_launch(self):
        self.fails("round", "RANKS=3 WITHDRAW=1 ONE_ROUND_A_LAUNCH", OVERWRITES)
        self.fails("round", "RANKS=3 WITHDRAW=1 ONE_ROUND_A_LAUNCH LL", OVERWRITES)

    def test_rounds_need_the_second(self):
        self.fails("round", "RANKS=2 WITHDRAW=2 ONE_ROUND_A_LAUNCH", OVERWRITES)

    def test_sentinel_rounds_need_the_fourth_only_for_several_in_a_launch(self):
        self.fails("round", "RANKS=2 WITHDRAW=4", OVERWRITES)
        self.holds("round", "RANKS=2 WITHDRAW=4 ONE_ROUND_A_LAUNCH")

    def test_ll_rounds_need_the_fourth_only_for_two_hops(self):
        self.fails("round", "RANKS=2 WITHDRAW=4 LL", OVERWRITES)
        self.holds("round", "RANKS=2 WITHDRAW=4 LL ONE_HOP")

    def test_moe_needs_the_second_and_not_the_first(self):
        self.fails("moe", "WITHDRAW=2", OVERWRITES)
        self.holds("moe", "WITHDRAW=1")
