"""Holds the kit's machine code to what its headers promise, on every supported architecture."""

import re
import unittest
from pathlib import Path

from listing import ACCESSES, STORES, kernels

ARCHITECTURES = ["sm_80", "sm_90", "sm_100"]
FLOATS = ["f32", "f16", "bf16"]
TYPES = [*FLOATS, "f64", "i32", "u64"]
BATCH = 8


class ListingTest(unittest.TestCase):
    def each(self, source, pattern, count):
        """Returns (label, kernel) for the kernels that match, of which there must be `count`."""
        found = [
            (f"{name} on {arch}", kernel)
            for arch in ARCHITECTURES
            for name, kernel in kernels(source, arch).items()
            if re.fullmatch(pattern, name)
        ]
        self.assertEqual(len(found), count * len(ARCHITECTURES), pattern)
        return found


class Primitives(ListingTest):
    def test_every_mask_and_accumulate_function_has_a_kernel_for_each_type(self):
        probes = kernels("primitives", "sm_90")
        for header in ["pack/pack.h", "pack/mask.h", "base/ranks.h", "pack/accum.h"]:
            text = Path("include/sluice", header).read_text()
            functions = re.findall(r"^SL_\w+ \w+ (sl_(?!impl_)\w+)\(([^)]*)\)", text, re.MULTILINE)
            self.assertTrue(functions, header)
            for name, parameters in functions:
                if name == "sl_mean":  # IEEE division has a slow path
                    continue
                for suffix in [f"_{t}" for t in TYPES] if "sl_type" in parameters else [""]:
                    self.assertIn(f"probe_{name}{suffix}", list(probes))

    def test_no_primitive_branches(self):
        for arch in ARCHITECTURES:
            for name, kernel in kernels("primitives", arch).items():
                if not name.startswith(("probe_sl_peer_add", "probe_sl_send")):
                    with self.subTest(name, arch=arch):
                        self.assertEqual(kernel.branches(), [])

    def test_a_send_branches_only_to_record_a_fault(self):
        for label, kernel in self.each("primitives", r"probe_sl_send_\w+", 2):
            with self.subTest(label):
                self.assertEqual(kernel.branches_besides_faults(), [])

    def test_no_primitive_uses_local_memory(self):
        for arch in ARCHITECTURES:
            for name, kernel in kernels("primitives", arch).items():
                with self.subTest(name, arch=arch):
                    self.assertEqual(kernel.local_bytes, 0)

    def test_peer_add_has_no_branch_in_its_ptx(self):
        # ptxas never predicates an atomic: it jumps over it. So the SASS cannot be held to this.
        for label, kernel in self.each("primitives", r"probe_sl_peer_add_\w+", len(TYPES)):
            with self.subTest(label):
                if label == "probe_sl_peer_add_bf16 on sm_80":
                    self.assertIn(".cas.", kernel.ptx)
                else:
                    self.assertIn("red.relaxed.sys", kernel.ptx)
                    self.assertEqual(kernel.ptx_branches(), [])


class Guards(ListingTest):
    """The simulator runs PTX, so only this sees ptxas drop an instruction's predicate."""

    def test_every_conditional_access_has_a_kernel(self):
        probes = Path("tests/codegen/guards.cu").read_text()
        text = "".join(path.read_text() for path in Path("include/sluice/ptx").glob("*.h"))
        functions = re.findall(r"^SL_DEVICE \w+ (sl_ptx_\w+_if)\([^)]*\*", text, re.MULTILINE)
        self.assertTrue(functions)
        self.assertEqual([name for name in functions if f"{name}(" not in probes], [])

    def test_an_access_that_is_switched_off_does_not_happen(self):
        for arch in ARCHITECTURES:
            for name, kernel in kernels("guards", arch).items():
                with self.subTest(name, arch=arch):
                    self.assertEqual(kernel.unguarded_accesses(), [])
                    if arch != "sm_80":  # which lacks some of the instructions
                        self.assertTrue(kernel.with_opcode(*ACCESSES))


class OneShotRound(ListingTest):
    def rounds(self):
        return self.each("rounds", r"guarded_sum|(sum|route)_\w+", 1 + 2 * 2 * len(FLOATS))

    def test_has_no_barrier_fence_or_call(self):
        for label, kernel in self.rounds():
            with self.subTest(label):
                self.assertEqual(kernel.with_opcode("BAR", "MEMBAR") + kernel.calls(), [])

    def test_has_no_stack_or_local_memory(self):
        for label, kernel in self.rounds():
            with self.subTest(label):
                self.assertEqual(kernel.local_bytes, 0)
                self.assertEqual(kernel.with_opcode("LDL", "STL"), [])

    def test_moves_slots_128_bits_at_a_time(self):
        for label, kernel in self.rounds():
            with self.subTest(label):
                stores = [i for i in kernel.slot_accesses() if i.opcode in STORES]
                self.assertGreaterEqual(len(stores), 2 * BATCH)
                self.assertEqual(kernel.narrow_slot_accesses(), [])

    def test_polls_a_full_or_a_short_batch_with_no_branch_between(self):
        for label, kernel in self.rounds():
            with self.subTest(label):
                loads_per_slot = 2 if "_ll " in label else 1
                self.assertEqual(
                    kernel.poll_runs(), [BATCH * loads_per_slot, (BATCH - 1) * loads_per_slot]
                )

    def test_lets_the_rest_of_its_warp_run_while_it_polls(self):
        for label, kernel in self.rounds():
            with self.subTest(label):
                self.assertNotEqual(kernel.with_opcode("YIELD"), [])

    def test_multicasts_from_sm_90_on(self):
        for label, kernel in self.rounds():
            with self.subTest(label):
                self.assertEqual("multimem.st" in kernel.ptx, not label.endswith("sm_80"))


class RoutedTokens(ListingTest):
    def test_have_no_fence_or_local_memory(self):
        for label, kernel in self.each("moe", r"moe_\w+", 5):
            with self.subTest(label):
                self.assertEqual(kernel.with_opcode("MEMBAR"), [])
                self.assertEqual(kernel.local_bytes, 0)

    def test_only_the_receive_has_a_barrier_or_call(self):
        # On sm_80 a warp that may have diverged reaches its barriers and shuffles through calls.
        for label, kernel in self.each("moe", r"moe_(send|return|combine|finish)", 4):
            with self.subTest(label):
                self.assertEqual(kernel.with_opcode("BAR") + kernel.calls(), [])

    def test_poll_a_batch_at_once_and_let_the_rest_of_the_warp_run(self):
        for label, kernel in self.each("moe", r"moe_(dispatch|combine)", 2):
            with self.subTest(label):
                # A dispatch polls a count and four pairs of entries.
                self.assertIn(5 if "dispatch" in label else BATCH, kernel.poll_runs())
                self.assertNotEqual(kernel.with_opcode("YIELD"), [])


class Detectors(ListingTest):
    def assert_sees(self, name, detector):
        for label, kernel in self.each("controls", name, 1):
            with self.subTest(label):
                self.assertTrue(detector(kernel))

    def test_see_a_loop(self):
        self.assert_sees("has_loop", lambda k: k.branches())
        self.assert_sees("has_loop", lambda k: k.ptx_branches())

    def test_see_an_early_exit(self):
        self.assert_sees("has_early_exit", lambda k: k.branches())

    def test_see_a_branch_that_is_not_for_a_fault(self):
        for name in ("has_loop", "has_early_exit", "has_skipped_send"):
            self.assert_sees(name, lambda k: k.branches_besides_faults())

    def test_see_an_unguarded_access(self):
        self.assert_sees("has_unguarded_store", lambda k: len(k.unguarded_accesses()) == 1)

    def test_see_a_barrier(self):
        self.assert_sees("has_barrier", lambda k: k.with_opcode("BAR"))

    def test_see_a_fence(self):
        self.assert_sees("has_fence", lambda k: k.with_opcode("MEMBAR"))

    def test_see_a_call(self):
        self.assert_sees("has_call", lambda k: any("CALL" in text for text in k.calls()))

    def test_see_a_stack(self):
        self.assert_sees("has_stack", lambda k: k.local_bytes)
        self.assert_sees("has_stack", lambda k: k.with_opcode("LDL") and k.with_opcode("STL"))

    def test_see_narrow_loads_and_stores(self):
        self.assert_sees("has_narrow_access", lambda k: len(k.narrow_slot_accesses()) == 2)

    def test_see_polls_that_wait_for_each_other(self):
        self.assert_sees("has_serial_polls", lambda k: set(k.poll_runs()) == {1})
