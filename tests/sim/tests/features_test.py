"""What real kernels hold: calls, named barriers, cp.async, tensor cores and clusters."""

import json
import tempfile
from pathlib import Path

import numpy as np
from scenario import ScenarioTest, line_of

SEEDS = range(1, 5)


class Calls(ScenarioTest):
    program = "CALLS"

    def test_structs_recursion_pointers_and_virtual_calls_give_what_the_host_does(self):
        with tempfile.TemporaryDirectory() as directory:
            report = Path(directory, "report.json")
            for flags in ((), ("--report", report)):
                device, host = self.output("compute", *flags).split("\n")
                self.assertEqual(device, host)
                self.assertGreater(len(set(host.split())), 60)
            self.assertEqual(len(json.loads(report.read_text())), 1)

    def test_printf_prints_what_the_host_does_and_returns_its_number_of_arguments(self):
        host, device, returned = self.output("print").split("\n")
        self.assertEqual((device, int(returned)), (host, 5))

    def test_a_failed_assertion_names_its_condition_line_and_thread(self):
        self.assertEqual(self.output("assert_holds"), "")
        where = line_of("calls.cu", "assertion")
        self.assert_stops("assert_fails", rf"{where}: assertion `.*<= most` failed", r"\(7,0,0\)")

    def test_endless_recursion_is_a_stack_overflow(self):
        self.assert_stops("overflow", "stack overflow")

    def test_a_refusal_gives_the_source_line(self):
        self.assert_stops("malloc", "malloc .* not simulated", line_of("calls.cu", "allocation"))
        self.assert_stops("unknown_register", "'%pm3'", line_of("calls.cu", "register"))


class CallsWithoutOptimization(Calls):
    program = "DEBUG_CALLS"


class SmallInstructions(ScenarioTest):
    program = "SMALL"

    def test_each_gives_the_result_of_the_isa(self):
        self.assertRegex(self.output(""), r"\A\d\d ran\n")


class NamedBarriers(ScenarioTest):
    def test_two_warps_take_turns_while_a_third_waits_elsewhere(self):
        for seed in SEEDS:
            sums = self.numbers("produce_and_consume", "--seed", seed)
            self.assertEqual(sums, [45 * (31 - lane) for lane in range(32)])

    def test_a_reduction_counts_only_its_own_threads(self):
        self.assertEqual(self.numbers("count_in_halves"), [13, 13])

    def test_a_warp_counts_as_32_threads_also_if_it_is_partial_or_has_exited(self):
        self.assertEqual(self.output("wait_for_a_partial_warp"), "")
        self.assertEqual(self.output("wait_for_a_warp_that_exits"), "")

    def test_misuse_is_named(self):
        self.assert_stops("produce_too_fast", "arrived twice at barrier 1")
        self.assert_stops("wait_for_too_many", "waiting: .*'bar.sync'", "deadlock")
        self.assert_stops("wait_for_a_ragged_count", "40, is no multiple of 32")


class AsynchronousCopies(ScenarioTest):
    FIRST = tuple(sum(range(4 * t + 4, 4 * t + 4 + t % 5)) for t in range(32))
    SECOND = tuple(0 if t % 2 else t for t in range(32))

    def test_a_wait_completes_the_older_groups_and_the_rest_is_zero_filled(self):
        for seed in SEEDS:
            self.assertEqual(self.numbers("copy", "--seed", seed), [*self.FIRST, *self.SECOND])

    def test_without_the_wait_some_copies_have_come_and_some_have_not(self):
        got = self.numbers("copy_without_waiting")
        self.assertEqual({a == b for a, b in zip(got[:32], self.FIRST, strict=True)}, {False, True})
        self.assertEqual(got[32:], list(self.SECOND))


class TensorCores(ScenarioTest):
    def test_each_shape_and_type_gives_the_product(self):
        a = np.fromfunction(lambda i, k: (7 * i + 3 * k) % 11 - 5, (16, 16), dtype=int)
        b = np.fromfunction(lambda k, j: (5 * k + 2 * j) % 7 - 3, (16, 8), dtype=int)
        for form in ("f16", "bf16", "k8", "into_f16"):
            with self.subTest(form):
                self.assertEqual(self.numbers(f"multiply_{form}"), list((1 + a @ b).flat))

    def test_part_of_a_warp_is_refused(self):
        self.assert_stops("multiply_with_half_a_warp", "lane 16 .* whole warp", "ldmatrix")


class Clusters(ScenarioTest):
    def test_blocks_reach_each_other_in_a_grid_that_is_not_all_resident(self):
        expected = []
        for y, x in np.ndindex(4, 6):
            rank = (y % 2 * 3 + x % 3 + 1) % 6
            following = (y - y % 2 + rank // 3) * 6 + x - x % 3 + rank % 3
            total = 6000 if (x % 3, y % 2) == (0, 0) else 0
            place = x % 3 + 10 * (y % 2) + 100 * (x // 3) + 1000 * (y // 2)
            expected += [following, following + 100, total, place]
        for seed in SEEDS:
            self.assertEqual(self.numbers("pass_around", "--seed", seed), expected)

    def test_the_shared_memory_of_a_block_that_has_exited_is_a_bad_access(self):
        self.assert_stops("pass_around_and_exit", "a block that has exited")

    def test_a_shape_that_cuda_refuses_is_refused(self):
        self.assertEqual(self.output("bad_clusters").split(), ["cudaErrorInvalidClusterSize"] * 3)
        self.assert_stops("pass_around", "raise --sms", flags=("--sms", "2"))

    def test_cluster_scope_holds_the_cluster_and_no_more(self):
        self.assertEqual(self.numbers("add_within_clusters"), [64] * 8)
        self.assert_stops("add_across_clusters", r"both accesses need \.gpu")
