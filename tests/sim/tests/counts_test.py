"""--report gives the traffic and critical paths that a count by hand gives, under any seed."""

import functools
import json
import os
import pathlib
import tempfile
import unittest

from simulator import sim

COUNTS = ("--gpus", "2", os.environ["PROGRAM"])
ALL_REDUCE = "samples/masked_all_reduce_bin"
NCCL_KERNELS = ("--gpus", "4", "tests/sim/tests/libraries_test_bin", "--gtest_filter=*Nccl.Pull*/0")
BAD_USAGE = 2


@functools.cache
def report(*words):
    with tempfile.TemporaryDirectory() as directory:
        path = pathlib.Path(directory, "a report.json")
        result = sim("--report", str(path), *words)
        assert result.returncode == 0, result.stderr
        return json.loads(path.read_text())


def seen(kernel, fields, words=COUNTS, seeds=8):
    """Every value that the fields have in a launch of the kernel."""
    return {
        tuple(record[field] for field in fields)
        for seed in range(seeds)
        for record in report("--seed", str(seed), *words)
        if kernel == record["kernel"] or f"{len(kernel)}{kernel}" in record["kernel"]
    }


BYTES, PATH = ("bytes_sent", "bytes_loaded"), ("round_trips", "crossings")


class Records(unittest.TestCase):
    def test_each_launch_has_one_in_order_of_step_and_gpu(self):
        records = report(*COUNTS)[-6:]
        first = records[0]["step"]
        self.assertEqual(
            [(record["kernel"], record["step"] - first, record["gpu"]) for record in records],
            [("Counted", step, gpu) for step in range(3) for gpu in range(2)],
        )

    def test_a_record_has_the_shape_and_the_instructions(self):
        loop = next(record for record in report(*COUNTS) if record["kernel"] == "Loop")
        self.assertEqual((loop["grid"], loop["block"]), ([3, 1, 1], [5, 1, 1]))
        self.assertEqual(seen("Loop", ("instructions", "path_instructions")), {(15 * 17, 17)})

    def test_a_program_that_launches_nothing_leaves_an_empty_list(self):
        self.assertEqual(report("/bin/true"), [])

    def test_bad_usage_is_refused_before_the_program_runs(self):
        for words, cause in {
            ("--report",): "--report takes the name of a file",
            ("--report=", "/bin/true"): "--report takes the name of a file",
            ("--report", "missing/report.json", "/bin/true"): "cannot write missing/report.json",
            ("--report", "report.json", "--seeds", "2", "/bin/true"): "drop --seeds",
        }.items():
            result = sim(*words)
            self.assertEqual(result.returncode, BAD_USAGE)
            self.assertIn(cause, result.stderr)


class Traffic(unittest.TestCase):
    def test_only_accesses_to_peers_count(self):
        self.assertEqual(seen("Unicast", BYTES), {(10 * (16 + 1 + 8), 10 * 4)})
        self.assertEqual(seen("Chase", BYTES), {(0, 0)})

    def test_a_multicast_access_counts_once(self):
        self.assertEqual(seen("Multicast", BYTES), {(6 * (16 + 4), 6 * 8)})

    def test_a_gpu_receives_what_the_others_store_to_it(self):
        self.assertEqual(seen("Unicast", ("bytes_received",)), {(10 * (16 + 1 + 8),)})
        self.assertEqual(seen("Chase", ("bytes_received",)), {(0,)})
        words = ("--gpus", "3", ALL_REDUCE)
        fields = ("bytes_sent", "bytes_received")
        self.assertEqual(seen("masked_all_reduce", fields, words, 1), {(4096, 2 * 4096)})

    def test_first_peers_are_where_threads_store_first(self):
        for record in report(*COUNTS):
            peers = [1 - record["gpu"]] if record["bytes_sent"] else []
            self.assertEqual(record["first_peers"], peers, record["kernel"])

    def test_an_atomic_with_a_result_counts_both_ways(self):
        self.assertEqual(seen("RemoteAtomic", BYTES), {(4, 4)})


class CriticalPath(unittest.TestCase):
    def expect(self, **paths):
        for kernel, path in paths.items():
            with self.subTest(kernel):
                self.assertEqual(seen(kernel, PATH), {path})

    def test_loads_add_up_only_if_they_depend_on_each_other(self):
        self.expect(Loop=(0, 0), Independent=(1, 0), Chase=(3, 0))

    def test_depth_passes_through_control_and_between_threads(self):
        self.expect(
            Branch=(2, 0), Guard=(2, 0), Barrier=(2, 0), Shuffle=(2, 0), ThroughShared=(2, 0)
        )

    def test_a_remote_load_crosses_twice(self):
        self.expect(Unicast=(0, 2), Multicast=(0, 2))

    def test_a_fence_waits_for_the_stores_in_its_scope(self):
        self.expect(GpuFence=(1, 1), SystemFence=(0, 3))

    def test_failed_polls_and_what_follows_them_add_nothing(self):
        self.expect(OneShot=(2, 1), TwoShot=(3, 2), Pull=(2, 4), OnePollsForAll=(3, 1))

    def test_each_launch_starts_at_zero(self):
        self.expect(Counted=(2, 1))

    def test_failed_polls_count_as_instructions_but_not_on_the_path(self):
        for kernel in ("TwoShot", "Pull"):
            runs = seen(kernel, ("instructions", "path_instructions"))
            (path,) = {path for _, path in runs}
            self.assertGreater(max(runs)[0], path)
            self.assertGreaterEqual(min(runs)[0], path)


class AllReduces(unittest.TestCase):
    def test_the_one_shot_sample_is_at_the_floor(self):
        for flags, copies in (((), 1), (("--no-multicast",), 2)):
            words = ("--gpus", "3", *flags, ALL_REDUCE)
            self.assertEqual(
                seen("masked_all_reduce", PATH + BYTES, words, 2), {(2, 1, 256 * 16 * copies, 0)}
            )

    def test_a_pull_between_nccl_barriers_is_deeper(self):
        ((round_trips, crossings),) = seen("PullAllReduce", PATH, NCCL_KERNELS, 2)
        rounds = 3  # In each, two barriers cross and are polled, and a load goes out and back.
        self.assertGreaterEqual(round_trips, 2 * rounds)
        self.assertGreaterEqual(crossings, 4 * rounds)
