"""The GPU bundle, unpacked and run as on a GPU machine, with the simulator as its one GPU."""

import os
import shutil
import sys
from pathlib import Path

from support import ScriptTest

EXPORT, SIMULATOR, NCCL = (Path(os.environ[n]).absolute() for n in ["EXPORT", "SIM", "NCCL"])
KIT_CASES = "^kit/pack/RankSets"
PYTHON_CASES = "^python/masked_all_reduce_test/"


class Bundle(ScriptTest):
    def setUp(self):
        super().setUp()
        where = {"BUILD_WORKING_DIRECTORY": str(self.scratch)}
        self.call(EXPORT, "my bundle.tgz", RUNFILES_DIR=os.environ["RUNFILES_DIR"], **where)
        self.call("tar", "-xzf", "my bundle.tgz")
        self.bundle = self.scratch / "sluice-gpu"
        self.environment["SLUICE_PYTHON"] = sys.executable
        self.environment["SLUICE_WRAPPER"] = "one-gpu"
        self.mock("bin/one-gpu", f'exec "{SIMULATOR}" --gpus 1 "$@"')

    def counts(self, pattern, status=0, **variables):
        """Returns how many cases passed, failed and were skipped."""
        self.out, self.error = self.call(self.bundle / "run", pattern, status=status, **variables)
        last = self.out.splitlines()[-1]
        self.assertRegex(last, r"^\d+ passed, \d+ failed, \d+ skipped$")
        return tuple(int(word) for word in last.split()[::2])

    def test_is_under_50_mib(self):
        self.assertLess((self.scratch / "my bundle.tgz").stat().st_size, 50 << 20)

    def test_each_kind_of_test_passes_on_one_gpu(self):
        for pattern in [KIT_CASES, "^samples/", "^bench/", PYTHON_CASES]:
            with self.subTest(pattern):
                self.assertGreater(self.counts(pattern)[0], 0)
                self.assertIn("GPUs: 1;", self.out)

    def test_uses_the_nccl_in_nccl_home(self):
        home = self.scratch / "nccl"
        home.mkdir()
        (home / "lib").symlink_to(NCCL.resolve().parent)
        self.counts("^samples/masked", NCCL_HOME=str(home))
        self.assertIn(f"from {home}/lib/libnccl.so.2", self.out)

    def test_passes_over_an_nccl_of_the_wrong_version(self):
        stand_in = self.bundle / "lib/no_nccl"
        self.counts("^samples/masked", LD_LIBRARY_PATH=str(stand_in))
        self.assertIn(f"Passing over {stand_in}/libnccl.so.2", self.error)

    def test_programs_load_without_nccl(self):
        self.assertGreater(self.counts(KIT_CASES, SLUICE_NO_NCCL="1")[0], 0)
        self.assertIn("NCCL: none", self.out)

    def test_a_sample_that_fails_is_skipped_only_for_want_of_nccl(self):
        self.mock("sluice-gpu/samples/x_broken", "exit 1")
        self.mock("sluice-gpu/samples/x_nccl", "echo this machine has no usable NCCL; exit 1")
        self.environment["SLUICE_WRAPPER"] = "env"
        self.mock("sluice-gpu/libexec/mock", "echo 1").replace(self.bundle / "libexec/probe")
        self.assertEqual(self.counts("^samples/x_", status=1, SLUICE_NO_NCCL="1"), (0, 1, 1))
        self.assertIn("failed samples/x_broken\n", self.out)

    def test_without_a_gpu_cases_are_skipped_and_the_run_fails(self):
        for pattern in [KIT_CASES, "^samples/", PYTHON_CASES]:
            with self.subTest(pattern):
                _, failed, skipped = self.counts(
                    pattern, status=1, SLUICE_WRAPPER="", CUDA_VISIBLE_DEVICES=""
                )
                self.assertEqual(failed, 0)
                self.assertGreater(skipped, 0)
                self.assertIn("GPUs: 0;", self.out)

    def test_without_numpy_the_python_cases_are_skipped(self):
        total = sum(self.counts(PYTHON_CASES))
        self.assertEqual(self.counts(PYTHON_CASES, status=1, SLUICE_PYTHON="false"), (0, 0, total))

    def test_a_crash_is_a_failure_and_the_later_cases_still_run(self):
        shutil.copy("tools/tests/outcomes", self.bundle / "kit")
        self.assertEqual(self.counts("^kit/outcomes/", status=1), (2, 2, 2))
        self.assertIn("failed kit/outcomes/Outcome.Crashes\n", self.out)

    def test_a_python_crash_is_a_failure(self):
        source = "import os, unittest\nclass T(unittest.TestCase):\n def test(self): os._exit(0)"
        self.write("sluice-gpu/tests/samples/crash_test.py", source)
        self.assertEqual(self.counts("^python/crash_test/", status=1), (0, 1, 0))

    def test_the_pytorch_run_is_skipped_with_a_reason_where_pytorch_is_missing(self):
        self.mock("bin/bare", f'exec "{sys.executable}" -S "$@"')
        self.assertEqual(self.counts("^pytorch/", status=1, SLUICE_PYTHON="bare"), (0, 0, 1))
        self.assertIn("skipped pytorch/example (bare has no PyTorch that finds a GPU)", self.out)

    def test_the_pytorch_run_counts_as_torchrun_ends(self):
        for ending, counts, line in [
            ("exit 0", (1, 0, 0), f"--nproc-per-node 1 --no-python one-gpu py -B {self.bundle}/"),
            ("exit 1", (0, 1, 0), "failed pytorch/example\n"),
            ("echo x: cannot run here: y; exit 1", (0, 0, 1), "example (cannot run here: y)\n"),
        ]:
            with self.subTest(ending):
                self.mock("bin/py", f'[[ $1 == -m ]] || exit 0\necho "$*"; {ending}')
                got = self.counts("^pytorch/", status=1 - counts[0], SLUICE_PYTHON="py")
                self.assertEqual(got, counts)
                self.assertIn(line, self.out)

    def test_pytorch_keeps_its_own_nccl_and_the_sample_is_whole(self):
        self.mock("bin/py", '[[ $1 != -m ]] || echo "path=$LD_LIBRARY_PATH"')
        self.counts("^pytorch/", SLUICE_PYTHON="py", LD_LIBRARY_PATH="/mine")
        self.assertIn(f"path=/mine:{self.bundle}/lib\n", self.out)
        script = f"import ctypes, example, sluice_binding as b; ctypes.CDLL('{NCCL}'); b.load()"
        path = f"{self.bundle}/lib:{NCCL.resolve().parent}"
        self.call(sys.executable, "-c", script, cwd=self.bundle / "pytorch", LD_LIBRARY_PATH=path)

    def test_a_run_of_nothing_fails(self):
        self.assertEqual(self.counts("matches nothing", status=1), (0, 0, 0))

    def test_exec_runs_a_sample_in_the_users_directory(self):
        self.call(self.bundle / "run", "--exec", "samples/ingress_router", "--out", "a b.npy")
        self.assertTrue((self.scratch / "a b.npy").exists())
