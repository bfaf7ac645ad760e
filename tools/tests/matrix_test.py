"""tools/matrix, with a mock toolchain and a mock Bazel."""

import shutil

from support import ScriptTest

LOCATE = """
case $1 in
  cuda) printf '%s\\n' cuda_release=13.0 cuda_major=13 ;;
  python) echo "python=$HOME/python" ;;
  nccl) echo "nccl_include=${OTHER_NCCL:-$NCCL_HOME}/include" ;;
esac
"""

PIP = """
[[ $* == *==${NO_WHEEL:-none} ]] && echo "no such wheel" && exit 1
while [[ $1 != --target ]]; do shift; done
mkdir -p "$2"
"""

BAZELW = """
[[ $2 == test ]] || exit 0
echo "$NCCL_HOME $*" >>"$HOME/runs"
echo "//a:one    (cached) PASSED in 1s"
[[ $NCCL_HOME == *-${FAILING:-none}/* ]] && echo "//a:two    FAILED in 1s" && exit 3
echo "//a:two    PASSED in 1s"
"""


class Matrix(ScriptTest):
    def setUp(self):
        super().setUp()
        shutil.copytree("tools/toolchain", self.scratch / "tools/toolchain")
        shutil.copy("tools/matrix", self.scratch / "tools")
        (self.scratch / "tools/toolchain/locate").unlink()
        self.mock("tools/toolchain/locate", LOCATE)
        self.mock("python", PIP)
        self.mock("bazelw", BAZELW)

    def matrix(self, *flags, **options):
        versions = ["--cuda", "13.0", "--nccl", "2.29.3 2.30.7"]
        return self.call("tools/matrix", *versions, *flags, **options)

    def runs(self):
        return (self.scratch / "runs").read_text().splitlines()

    def test_each_pair_runs_with_its_nccl_and_no_test_is_left_out(self):
        out, _ = self.matrix("--full")
        table = "| NCCL | CUDA 13.0 |\n|---|---|\n| 2.29.3 | 2 pass |\n| 2.30.7 | 2 pass |\n"
        self.assertEqual(out, table)
        earlier, later = self.runs()
        self.assertRegex(earlier, r"nvidia-nccl-cu13-2\.29\.3/.* -- //\.\.\.$")
        self.assertRegex(later, r"nvidia-nccl-cu13-2\.30\.7/.* -- //\.\.\.$")

    def test_by_default_every_version_runs_the_same_network_tests(self):
        self.matrix()
        earlier, later = (run.split(" -- ")[1] for run in self.runs())
        self.assertEqual(earlier, later)
        self.assertIn(" //tests/net:all //tests/sim/tests:gin_test", later)

    def test_a_failed_test_fails_its_pair_alone(self):
        out, error = self.matrix(FAILING="2.29.3", status=1)
        self.assertIn("| 2.29.3 | FAILED; 1 pass |\n| 2.30.7 | 2 pass |", out)
        self.assertIn("//a:two", error)

    def test_a_failed_install_fails_its_pair_alone(self):
        out, error = self.matrix(NO_WHEEL="2.29.3", status=1)
        self.assertIn("| 2.29.3 | FAILED; 0 pass |\n| 2.30.7 | 2 pass |", out)
        self.assertIn("no such wheel", error)

    def test_another_nccl_never_stands_in_for_the_one_that_was_asked_for(self):
        _, error = self.matrix(OTHER_NCCL="/usr", status=1)
        self.assertIn("holds no usable NCCL", error)
        self.assertFalse((self.scratch / "runs").exists())

    def test_bad_flags_give_status_2_and_the_cause(self):
        for flags, cause in [
            (["--cuda"], "such as 12.9"),
            (["--nccl", "2.28"], "such as 2.28.9"),
            (["--ful"], "unknown flag --ful"),
        ]:
            with self.subTest(flags):
                self.assertIn(cause, self.matrix(*flags, status=2)[1])
