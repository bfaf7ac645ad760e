"""The GPU bundle, unpacked and run as on a GPU machine, with the simulator as its GPUs."""

import os
import re
import shutil
import sys
import time
from pathlib import Path

from support import ScriptTest

EXPORT, SIMULATOR, NCCL = (Path(os.environ[n]).absolute() for n in ["EXPORT", "SIM", "NCCL"])
KIT_CASES = "^kit/pack/RankSets"
PYTHON_CASES = "^python/masked_all_reduce_test/"

# The simulator takes minutes over the benchmark's larger sizes, and over every soak on eight GPUs.
SMALL_SIZES = '[[ $1 != */bench/* ]] || set -- "${@/#2M/8}"'
ONE_SOAK = 'set -- "${@/%Soak.\\*cast/Soak.OneShotTiles/Multicast}"'
# Neither it nor its child ends at SIGTERM.
HANG = """printf '[ RUN      ] A.First\\n[       OK ] A.First\\n[ RUN      ] A.Second\\n'
trap '' TERM; sleep 600 & echo $! >"$HOME/bin/pid"; mv "$HOME"/bin/{pid,child}; wait"""


class Unpacked(ScriptTest):
    def setUp(self):
        super().setUp()
        where = {"BUILD_WORKING_DIRECTORY": str(self.scratch)}
        self.call(EXPORT, "my bundle.tgz", RUNFILES_DIR=os.environ["RUNFILES_DIR"], **where)
        self.call("tar", "-xzf", "my bundle.tgz")
        self.bundle = self.scratch / "sluice-gpu"
        self.environment["SLUICE_PYTHON"] = sys.executable
        self.environment["SLUICE_WRAPPER"] = "one-gpu"
        self.mock("bin/one-gpu", f'exec "{SIMULATOR}" --gpus 1 "$@"')


class Bundle(Unpacked):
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

    def test_a_wrapper_that_hides_a_crash_at_start_up_fails_the_run(self):
        self.counts(KIT_CASES, status=1, SLUICE_WRAPPER="true")
        self.assertIn("failed kit/pack (could not list its tests)\n", self.out)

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

    def test_the_packages_tests_run_where_a_framework_finds_a_gpu(self):
        self.assertEqual(self.counts("^package/", status=1, CUDA_VISIBLE_DEVICES=""), (0, 0, 4))
        self.assertIn("package/torch_compile_test (no Python has a PyTorch that finds", self.out)

        self.write("sluice-gpu/python/torch.py", "class cuda:\n is_available = lambda: True")
        source = "import os, sluice, unittest\nclass T(unittest.TestCase):\n def test(self):\n"
        source += "  assert os.path.exists(sluice.get_include() + '/sluice/sluice.h')\n"
        source += "  assert os.path.exists(sluice._build.SOURCES / 'kernels.cu')"
        self.write("sluice-gpu/python/tests/torch_whole_test.py", source)
        self.mock("bin/nvcc", "")
        self.assertEqual(self.counts("^package/torch_whole"), (1, 0, 0))

    def test_a_run_of_nothing_fails(self):
        self.assertEqual(self.counts("matches nothing", status=1), (0, 0, 0))

    def test_exec_runs_a_sample_in_the_users_directory(self):
        self.call(self.bundle / "run", "--exec", "samples/ingress_router", "--out", "a b.npy")
        self.assertTrue((self.scratch / "a b.npy").exists())


class Quick(Unpacked):
    def setUp(self):
        super().setUp()
        self.environment |= {"SLUICE_WRAPPER": "gpus", "SLUICE_CASE_MS": "0"}
        self.environment["SLUICE_PYTHON"] = "false"
        for python in ["python", "python3"]:
            self.mock(f"bin/{python}", "exit 127")
        # The steps that take up the rest of the time have one program of each kind.
        for program in [*self.bundle.glob("kit/*"), *self.bundle.glob("samples/*")]:
            if program.name not in {
                "hardware",
                "window",
                "masked_all_reduce",
                "own_window_example",
            }:
                program.unlink()

    def machine(self, flags, script=""):
        """script sees each program's command line first."""
        self.mock("bin/gpus", f'{script}\nexec "{SIMULATOR}" --sms 1 {flags} "$@"')

    def stub_machine(self, script):
        """One GPU, on which every program that the script lets by passes at once."""
        self.machine("--gpus 1", f"{script}\n[[ $1 == */probe ]] || exit 0")

    def read_report(self):
        (path,) = self.scratch.glob("sluice-report-*.md")
        self.report = path.read_text()
        rows = re.findall(r"^\| (.+?) \| (\w+) \| \d+ \| (.*) \|$", self.report, re.M)
        self.details = {name: detail for name, _, detail in rows}
        return {name: outcome for name, outcome, _ in rows}

    def quick(self, *seconds, status=0, **variables):
        """Returns each step's outcome, and checks that the report is all that is left."""
        before = set(self.scratch.iterdir())
        self.out, _ = self.call(
            self.bundle / "run", "--quick", *seconds, status=status, **variables
        )
        (left,) = set(self.scratch.iterdir()) - before
        self.assertIn(f"Please send back {left}\n", self.out)
        return self.read_report()

    def assert_all_passed(self, steps, names):
        self.assertEqual([steps.pop("pytorch/example"), steps.pop("package")], ["skipped"] * 2)
        names = ["machine", "samples/masked_all_reduce", *names, "latency of layers"]
        names += ["kit/window", "samples/own_window_example"]
        self.assertEqual(list(steps.items()), [(name, "passed") for name in names])
        self.assertNotIn(str(self.scratch), self.report)

    def assert_has_ended(self, pid_file):
        stat = Path(f"/proc/{(self.scratch / pid_file).read_text().strip()}/stat")
        self.assertFalse(stat.exists() and ") Z " not in stat.read_text())

    def test_on_one_gpu(self):
        self.machine("--gpus 1", SMALL_SIZES)
        names = ["latency on 2 ranks", "litmus in loopback", "soak in loopback"]
        self.assert_all_passed(self.quick("4800"), [*names, "latency on 8 ranks"])
        for part in [
            "GPU 0: Simulated GPU, sm_90, 1 multiprocessors",
            "`tiled_loop` | floor | hand-written | LL session | barrier kernel |\n",
            "Halves/Loopback` | passed | 0 wrong of 6144, on 4 ranks of 512 threads |",
            "Stores/Loopback` | skipped | PTX promises this within one GPU |",
        ]:
            self.assertIn(part, self.report)

    def test_on_eight_gpus(self):
        self.machine("--gpus 8", f"{SMALL_SIZES}; {ONE_SOAK}")
        names = ["latency on 8 ranks", "litmus across GPUs", "soak across GPUs"]
        names += ["litmus in loopback", "soak in loopback", "latency on 2 ranks"]
        self.assert_all_passed(self.quick("4800"), names)
        for part in [
            "GPU 7: Simulated GPU",
            "simulated: 8 ranks on Simulated GPU, with multicast",
            "| barrier kernel | `ncclAllReduce` |\n",
            "| 8 B | right | right | right | right | right | - | right | right | right | right |",
        ]:
            self.assertIn(part, self.report)
        tallies = r"cast` \| passed \| 0 wrong of \d+, on 8 ranks of 2048 threads"
        self.assertEqual(len(re.findall(tallies, self.report)), 10 + 1)

    def test_a_broken_assumption_is_named(self):
        self.machine("--gpus 1 --withdraw 3", "[[ $* == *probe* || $* == *Assumption* ]] || exit 0")
        self.assertEqual(self.quick(status=1)["litmus in loopback"], "failed")
        self.assertRegex(self.report, r"3APackTears.*` \| failed \| [1-9]\d* wrong of")
        logs = self.report.partition("## Logs")[2]
        self.assertIn("total.wrong", logs)
        self.assertNotIn("AStoreWaits", logs)

    def test_a_step_that_hangs_is_killed_and_named_and_the_rest_still_run(self):
        self.stub_machine(f"[[ $* != *Assumption* ]] || {{ {HANG}; }}")
        steps = self.quick("60", status=1)
        self.assertEqual(steps["litmus in loopback"], "hung")
        self.assertEqual(self.details["litmus in loopback"], "1 passed, hung in A.Second")
        self.assertEqual(steps["samples/own_window_example"], "passed")
        self.assert_has_ended("bin/child")

    def test_the_run_keeps_to_its_time_and_a_slow_step_keeps_its_table(self):
        slow = 'echo "| 8 B |" >"${@: -1}"; while sleep 0.2; do echo more; done'
        self.stub_machine(f"[[ $* != *--table* ]] || {{ {slow}; }}")
        start = time.monotonic()
        steps = self.quick("10")
        self.assertLess(time.monotonic() - start, 10)
        self.assertEqual(steps["latency on 2 ranks"], "unfinished")
        self.assertIn("### latency on 2 ranks\n\n| 8 B |\n", self.report)
        self.assertIn("- kit/window\n", self.report.partition("## Not run")[2])

    def test_a_step_that_is_cut_off_after_a_failure_has_failed(self):
        for news in [
            'echo "| 8 B | **wrong** |" >"${@: -1}"',
            "printf 'test ... x\\nFAIL\\n'",
        ]:
            self.stub_machine(
                f"[[ $* != *--table* ]] || {{ {news}; while sleep 0.2; do echo; done; }}"
            )
            self.assertEqual(self.quick("10", status=1)["latency on 2 ranks"], "failed")
            next(self.scratch.glob("sluice-report-*.md")).unlink()

    def test_a_launcher_has_time_to_stop_its_workers(self):
        stop = 'sleep 0.5; touch "$HOME/bin/stopped"; exit'
        launcher = f"(trap '{stop}' TERM; while :; do sleep 0.2; echo; done) & wait"
        self.stub_machine(f"[[ $* != *--table* ]] || {{ {launcher}; }}")
        self.assertEqual(self.quick("10")["latency on 2 ranks"], "unfinished")
        self.assertTrue((self.scratch / "bin/stopped").exists())

    def test_the_report_says_when_no_nccl_suits_the_build(self):
        self.stub_machine("")
        probe = self.bundle / "libexec/probe"
        probe.rename(probe.with_name("real"))
        self.mock(
            "bin/probe", '[[ $1 != nccl ]] || { echo 23203; exit 1; }\nexec "${0%/*}/real" "$@"'
        ).replace(probe)
        self.quick(LD_LIBRARY_PATH=str(NCCL.resolve().parent))
        self.assertRegex(self.report, "NCCL( 23203)+ does not suit this build")

    def test_results_are_written_as_they_come_and_outlast_an_interruption(self):
        self.stub_machine(f"[[ $* != *Assumption* ]] || {{ {HANG}; }}")
        process = self.start(self.bundle / "run", "--quick")
        while not (self.scratch / "bin/child").exists() and process.poll() is None:
            time.sleep(0.05)
        self.assertEqual(self.read_report()["latency on 2 ranks"], "passed")
        self.assertIn("as far as starting: litmus in loopback.", self.report)
        process.terminate()
        process.communicate()
        self.assertEqual(process.returncode, 1)
        self.assertEqual(self.read_report()["latency on 2 ranks"], "passed")
        self.assertIn("interrupted in: litmus in loopback.", self.report)
        self.assert_has_ended("bin/child")

    def test_a_baseline_that_fails_does_not_cost_the_kits_latency(self):
        self.stub_machine("[[ $* != *,nccl* ]] || exit 1")
        steps = self.quick(status=1)
        self.assertEqual(steps["latency on 2 ranks"], "failed")
        self.assertEqual(steps["latency on 2 ranks, with no baselines"], "passed")

    def test_ranks_share_a_gpu_only_in_steps_of_their_own(self):
        self.stub_machine('[[ ${NCCL_MULTI_RANK_GPU_ENABLE-} != 1 ]] || exit "$NCCL_MAX_CTAS"')
        steps = self.quick(status=1, NCCL_MULTI_RANK_GPU_ENABLE="1")
        shared = [name for name in steps if name.endswith("over NCCL on one GPU")]
        self.assertEqual([name for name in steps if steps[name] == "failed"], shared)
        self.assertEqual(self.report.count("(exit status 4)"), 3)

    def test_without_a_gpu_the_report_says_so(self):
        self.machine("--gpus 0")
        self.assertEqual(self.quick(status=1), {"machine": "failed"})
        self.assertIn("CUDA: no CUDA-capable device", self.report)

    def test_a_bad_time_is_refused(self):
        for words in [["0"], ["8m"], [""], ["60", "more"]]:
            _, error = self.call(self.bundle / "run", "--quick", *words, status=2)
            self.assertIn("--quick takes only a number of seconds", error)
