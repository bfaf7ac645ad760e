"""Holds the machine code of the gate, the epilogues and the fused norm sample to their promises."""

from ptx_flow import branches_on_data, compiled_arithmetic
from sass_test import BATCH, ListingTest


class GateAndEpilogues(ListingTest):
    def all(self):
        return self.each("fusing", r"gate_\w+|epilogue|every_format|quantize_row", 6)

    def test_no_branch_depends_on_a_value(self):
        for label, kernel in self.all():
            with self.subTest(label):
                self.assertEqual(branches_on_data(kernel.ptx), [])

    def test_ptxas_adds_no_slow_path_and_no_local_memory(self):
        for label, kernel in self.all():
            with self.subTest(label):
                self.assertEqual(kernel.local_bytes, 0)
                self.assertEqual(kernel.with_opcode("LDL", "STL", "FCHK"), [])

    def test_fast_math_finds_no_arithmetic_to_change(self):
        for label, kernel in self.all():
            with self.subTest(label):
                self.assertEqual(compiled_arithmetic(kernel.ptx), [])

    def test_the_epilogue_of_a_pack_has_no_branch_at_all(self):
        for label, kernel in self.each("fusing", "epilogue", 1):
            with self.subTest(label):
                self.assertEqual(kernel.branches(), [])

    def test_the_launch_hooks_exist_from_sm_90_on(self):
        for label, kernel in self.each("fusing", "launch_hooks", 1):
            with self.subTest(label):
                order = [i.opcode for i in kernel.code if i.opcode in {"PREEXIT", "ACQBULK", "LDG"}]
                hooks = [] if label.endswith("sm_80") else ["PREEXIT", "ACQBULK"]
                self.assertEqual(order, [*hooks, "LDG"])

    def test_the_detectors_see_a_branch_on_a_value_and_plain_arithmetic(self):
        for label, kernel in self.each("fusing", "control", 1):
            with self.subTest(label):
                self.assertNotEqual(branches_on_data(kernel.ptx), [])
                self.assertNotEqual(compiled_arithmetic(kernel.ptx), [])


class FusedNormSample(ListingTest):
    def test_eight_ranks_take_at_most_64_registers(self):
        for label, kernel in self.each("allreduce_rmsnorm", r"\w+_on_8", 2):
            with self.subTest(label):
                self.assertIn(kernel.registers, range(4 * BATCH, 65))

    def test_nothing_spills_from_sm_90_on_and_all_eight_polls_are_in_flight(self):
        """One-shot polls a header with them."""
        for label, kernel in self.each("allreduce_rmsnorm", r"\w+_shot\w*", 4):
            with self.subTest(label):
                self.assertLessEqual(kernel.local_bytes, 64 if label.endswith("sm_80") else 0)
                self.assertEqual(kernel.poll_runs().count(BATCH + ("one_shot" in label)), 1)
