"""//bench:collectives on the simulator, where it checks results and gives no times."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path
from unittest import mock

ROUNDS = {"ll8", "sentinel", "router", "router_if"}
SESSIONS = {"session8", "session16", "barrier", "barrier_walk"}
MULTICAST = {"ll8_mc", "sentinel_mc", "session8_mc", "session16_mc", "in_switch", "bare_mc"}
EIGHT_RANKS = {"masked_ll8", "masked_sentinel", "router_telemetry", "router_telemetry_if"}
EIGHT_RANKS |= {"ll8_mc_only", "sentinel_mc_only"}
TILED = {"tiled", "tiled_one_shot", "tiled_two_shot", "tiled_router", "tiled_telemetry"}
ANYWHERE = ROUNDS | TILED | {"one_shot", "two_shot"}
LAYERS = {"norm_fused", "norm_unfused", "moe"}


class Collectives(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory(dir=os.environ.get("TEST_TMPDIR"))
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name)

    def bench(self, machine, flags, status=0):
        command = [os.environ["SIM"], *machine.split(), os.environ["BENCH"], *flags.split()]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        self.out, self.error = result.stdout, result.stderr

    def sizes(self, machine, flags):
        """Returns the sizes at which each contender ran, with nothing wrong."""
        path = self.scratch / "results.json"
        self.bench(machine, f"{flags} -J {path}")
        self.json = json.loads(path.read_text())
        found = {}
        for row in self.json["rows"]:
            self.assertEqual(row["wrong"], 0, row)
            found.setdefault(row["name"], []).append(row["size"])
        return found

    def test_with_a_gpu_for_each_of_8_ranks_every_all_reduce_is_right(self):
        names = ANYWHERE | SESSIONS | MULTICAST | EIGHT_RANKS | {"nccl", "bare", "tiled_loop"}
        found = self.sizes("--gpus 8", "-b 8 -e 200 -f 25 -n 2")
        self.assertEqual(found, {name: [8, 200] for name in names})

    def test_sizes_may_be_ragged_over_blocks_and_the_rank_count_unforeseen(self):
        found = self.sizes("--gpus 3 --no-multicast", "--minbytes 4 -e 5K -i 4096")
        self.assertEqual(found, {name: [4, 4100] for name in ANYWHERE | SESSIONS | {"nccl"}})
        self.assertIn("# ll8_mc is left out: there is no multicast\n", self.out)

    def test_on_one_gpu_the_baselines_and_layers_run_in_loopback(self):
        found = self.sizes("--gpus 1", "-b 8k -e 8k")
        self.assertEqual(set(found), ANYWHERE | SESSIONS | LAYERS | {"bare", "tiled_loop"})
        self.assertEqual(self.json["ranks"], 2)
        self.assertIn("# nccl is left out: NCCL needs a GPU for each rank\n", self.out)

    def test_layers_replay_across_gpus(self):
        found = self.sizes("--gpus 2", "-b 12K -e 16K -i 4K -n 2 --only " + ",".join(LAYERS))
        self.assertEqual(found, {name: [16384] for name in LAYERS})
        self.assertIn("# moe takes only 1 to 256 tokens of 8 KiB\n", self.out)

    def test_a_gpu_too_small_for_the_baselines_runs_the_rest(self):
        self.assertEqual(set(self.sizes("--gpus 1", "-g 5 -e 8")), ANYWHERE)
        self.assertIn("session8 is left out: the GPU has no room for ranks 4 GiB apart", self.out)

    def test_a_round_kernel_is_left_out_where_its_grid_would_not_be_resident(self):
        found = self.sizes("--gpus 1 --sms 1", "-b 32K -e 32K --only ll8,barrier_walk,atomic")
        self.assertEqual(set(found), {"barrier_walk", "atomic"})
        self.assertIn("# ll8 takes only sizes at which it has a resident thread", self.out)

    def test_sizes_that_are_slow_to_simulate_run_only_when_they_come_first(self):
        self.assertEqual(self.sizes("--gpus 8", "-b 4K --only nccl"), {"nccl": [4096, 8192]})
        self.assertIn("# sizes above 8 KiB are slow to simulate", self.out)
        self.assertEqual(self.sizes("--gpus 8", "-b 32K -e 32K --only nccl"), {"nccl": [32768]})
        self.assertNotIn("slow to simulate", self.out)

    def test_no_time_is_given(self):
        self.sizes("--gpus 2", "-e 8 -w 1 -G 3 -d float -o sum")
        self.assertIn("nothing is timed", self.out)
        self.assertNotRegex(self.out, r"\d\.\d|\(us\)|GB/s|floor|crossover|target")
        self.assertEqual((self.json["basis"], self.json["crossovers"]), ("simulated", []))
        counts = {"ranks", "calls", "replays", "size", "count", "wrong", "at_most", "at_least"}
        for record in [self.json, *self.json["rows"], *self.json["targets"]]:
            numbers = {key for key, value in record.items() if type(value) in (int, float)}
            self.assertLessEqual(numbers, counts)

    def test_the_table_keeps_the_sizes_that_ended_before_a_fault(self):
        path = self.scratch / "table.md"
        flags = f"-b 8 -e 32K -f 4096 --only sentinel,barrier --table {path}"
        start = "| Size | `sentinel` | floor | barrier kernel |\n|---|---|---|---|\n"
        first, second = "| 8 B | right | - | right |\n", "| 32 KiB | right | - | right |\n"
        self.bench("--gpus 2", flags)
        self.assertIn(start + first + second + "\n", path.read_text())
        self.bench("--gpus 2 --die 1 --at 1000", flags, status=1)
        self.assertIn(start + first + "\n", path.read_text())

    def test_ranks_share_a_gpu_over_nccl_only_by_nccls_opt_in(self):
        self.bench("--gpus 1", "-e 8 --only late")
        with mock.patch.dict(os.environ, NCCL_MULTI_RANK_GPU_ENABLE="1"):
            self.bench("--gpus 1", "-e 8 --only late -g 5")
            # The simulator's NCCL refuses, as those before 2.30.3 do.
            self.bench("--gpus 1", "-e 8 --only late", status=1)
        self.assertIn("2 ranks on one GPU, which takes 2.30.3 or later", self.error)

    def test_wrong_values_are_counted_and_fail_the_run(self):
        # NCCL's LL takes a 16-byte store to tear only into halves.
        self.bench("--gpus 2 --withdraw 3", "-b 4K -e 4K -n 4 --only session8", status=1)
        self.assertRegex(self.out, r"4096 +1024 +float +[1-9]\d*\n")
        self.assertIn("error: session8 got", self.error)

    def test_a_rank_that_stalls_ends_the_run_with_its_cause(self):
        self.bench("--gpus 2 --stall 1 --at 5 --stall-ms 86400000", "-e 8", status=1)
        self.assertIn("the ping-pong timed out", self.error)

    def test_a_run_of_nothing_fails(self):
        self.bench("--gpus 2", "-e 8 --only moe", status=1)
        self.assertIn("no contender could run", self.error)

    def test_bad_flags_are_refused_with_their_cause(self):
        for flags, cause in [
            ("-b 6", "-b takes a multiple of 4"),
            ("-b=6", "-b takes a multiple of 4 up to 1G, such as 8, 64K or 1M, not '6'"),
            ("-e", "-e needs a value"),
            ("--only=", "--only needs a value"),
            ("-J --only ll8", "-J needs a value"),
            ("--help=1", "--help takes no value"),
            ("--nope=1", "unknown flag --nope:"),
            ("-x", "unknown flag -x:"),
            ("-e 8 more", "unexpected argument 'more'"),
            ("-b 0", "-b takes"),
            ("-b -8", "-b takes"),
            ("-e 2G", "-e takes"),
            ("-e 1MB", "-e takes"),
            ("--maxbytes 99999999999999999999999K", "--maxbytes takes"),
            ("-b 2M", "is above the last"),
            ("-f 1", "-f takes"),
            ("-f 2 -i 8", "not both"),
            ("-i 4", "over 1000 sizes"),
            ("-g 1", "-g takes"),
            ("-n 0", "-n takes"),
            ("-d half", "-d takes float"),
            ("--only ll8,ll9", "'ll9' is no contender"),
            (f"-J {self.scratch}/missing/a.json", "missing/a.json"),
            (f"--table {self.scratch}/missing/a.md", "missing/a.md"),
            (f"--plot {self.scratch}/a.svg", "the simulator has none"),
        ]:
            with self.subTest(flags):
                self.bench("--gpus 2", flags, status=2)
                self.assertIn(cause, self.error)
                self.assertEqual((self.out, list(self.scratch.iterdir())), ("", []))

    def test_help_names_every_contender(self):
        self.bench("--gpus 1", "--help")
        self.assertLess(ANYWHERE | SESSIONS | MULTICAST | LAYERS, set(self.out.split()))
