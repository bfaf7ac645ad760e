"""Each sample to copy builds from the release archive with the line in its header, and runs."""

import os
import re
import shutil
import tarfile
from pathlib import Path

from support import UserTest, blocks

ARCHIVE = Path(os.environ["ARCHIVE"]).absolute()


def archived_samples():
    with tarfile.open(ARCHIVE) as archive:
        paths = [Path(name) for name in archive.getnames()]
    return [path.stem for path in paths if path.parent.name == "samples" and path.suffix == ".cu"]


class Samples(UserTest):
    def build(self, name):
        """Leaves the sample nothing but the headers and common.h. Returns its nvcc line."""
        self.succeed("tar", "-xzf", ARCHIVE, "--strip-components=1")
        for path in (self.project / "samples").iterdir():
            if path.is_dir():
                shutil.rmtree(path)
            elif path.name not in {"common.h", f"{name}.cu"}:
                path.unlink()
        source = (self.project / f"samples/{name}.cu").read_text()
        header, _, code = source.partition("*/")
        (line,) = re.findall(r"^ \* +(nvcc .*)$", header, re.MULTILINE)
        self.assertEqual(self.shell(line), "")
        self.assertIn("REPLACE", code)
        self.program = f"./{name}"
        return line

    def run_on(self, gpus, *machine):
        return self.succeed("sim", "--gpus", gpus, *machine, self.program)

    def assert_fails(self, status, cause, *command):
        result = self.attempt(*command)
        self.assertEqual(result.returncode, status, result.stdout)
        self.assertIn(cause, result.stdout)

    def assert_reports_errors(self):
        self.assertIn(f"usage: {self.program[2:]} ", self.succeed(self.program, "--help"))
        self.assert_fails(2, "--fast: unknown flag", self.program, "--fast")
        self.assert_fails(1, "rank 1", "sim", "--gpus", 2, "--die", 1, "--at", 0, self.program)
        full = f"sim --gpus 2 {self.program} >/dev/full"
        self.assert_fails(1, "cannot write to standard output", "sh", "-c", full)

    def assert_runs(self, verdict=r"\b0 of [1-9]\d* \w+ are wrong"):
        self.assertRegex(self.run_on(3), rf"^3 ranks, \w+cast: .*{verdict}")
        self.assertRegex(self.run_on(1), rf"^4 ranks, loopback: .*{verdict}")
        self.assert_reports_errors()

    def test_every_sample_has_a_test_here(self):
        self.assertGreater(len(archived_samples()), 0)
        for name in archived_samples():
            self.assertTrue(hasattr(self, f"test_{name}"), name)

    def test_common_h_stays_small(self):
        self.succeed("tar", "-xzf", ARCHIVE, "--strip-components=1")
        self.assertLess(len((self.project / "samples/common.h").read_text().splitlines()), 150)

    def test_masked_all_reduce(self):
        line = self.build("masked_all_reduce")
        self.assert_sample_sums(self.program)
        self.assert_runs()

        # The manual gives the same line, in the archive and beside a checkout.
        (top,) = {name.split("/")[0] for name in self.succeed("tar", "-tzf", ARCHIVE).split()}
        _, unpack = blocks("The release archive")
        self.assertEqual(unpack, f"tar -xzf {ARCHIVE.name} && cd {top}\n{line}\n")
        beside = line.replace("-Iinclude samples/", "-I sluice/include ")
        self.assertEqual(blocks("nvcc"), [beside + "\n"])

    def test_guarded_all_reduce(self):
        self.build("guarded_all_reduce")
        self.assert_runs(r"3 of \d+ values dropped; 0 of [1-9]\d* means are wrong")

    def test_collectives(self):
        self.build("collectives")
        self.assert_runs()

    def test_allreduce_rmsnorm(self):
        self.build("allreduce_rmsnorm")
        self.assert_runs()
        self.assertIn("two-shot; 0 of", self.run_on(9))

    def test_attention_merge(self):
        self.build("attention_merge")
        self.assert_runs()
        self.assertIn("18 heads; 0 of 540 heads", self.run_on(9, "--no-multicast"))

    def test_gemm_all_reduce(self):
        self.build("gemm_all_reduce")
        self.assert_runs()
        self.assertIn("; 0 of 23040 values", self.run_on(9, "--no-multicast"))

    def test_moe_layer(self):
        self.build("moe_layer")
        self.assert_runs()

    def test_conjugate_gradient(self):
        self.build("conjugate_gradient")
        self.assert_runs("the solution is right")

    def test_own_window(self):
        self.build("own_window")
        self.assert_runs()
        self.assertEqual(self.run_on(4, "--seeds", 10).count(": 0 of"), 10)

    def test_survive_rank_loss(self):
        self.build("survive_rank_loss")
        for gpus, ranks in [(3, 3), (1, 4)]:
            output = self.run_on(gpus)
            self.assertIn(f"step 3: {ranks - 1} of {ranks} ranks sum", output)
            self.assertIn(f"step 4: {ranks} of {ranks} ranks sum", output)
        self.assert_reports_errors()
        self.assert_fails(2, "2 ranks", self.program, "--ranks", 1)

    def test_multi_node(self):
        self.build("multi_node")
        self.assertIn("1 node of 3: 0 of 9003", self.run_on(3))
        self.assertIn("1 node of 1: 0 of 3001", self.run_on(1))
        self.assertIn("3 nodes of 2: 0 of 18006", self.run_on(6, "--nodes", 3))
        without_gin = ["sim", "--gpus", 4, "--nodes", 2, "--no-gin", self.program]
        self.assert_fails(1, "no GPU-initiated networking", *without_gin)
        self.assert_reports_errors()

        # The simulator holds all ranks in one process, so this cluster has one.
        self.environment |= {"WORLD_SIZE": "1", "RANK": "1", "LOCAL_RANK": "1"}
        self.assert_fails(2, "RANK must be a whole number from 0 to 0", self.program)
        self.environment["RANK"] = "0"
        self.assert_fails(2, "set ID_FILE", self.program)
        self.environment["ID_FILE"] = "id"
        self.assertIn("1 node of 1: 0 of 3001", self.run_on(2))
        (self.project / "id").touch(exist_ok=False)
        self.assert_fails(1, "the file must not", "sim", "--gpus", 2, self.program)
