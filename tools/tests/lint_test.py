"""What tools/lint hands to the linters, in a small checkout with mock linters."""

import json
import os
import shutil
import sys
from pathlib import Path

from support import ScriptTest

LOCATE = """
printf '%s\\n' "linters=$HOME/linters" cc=true "python=$PYTHON" gtest_home= \\
  cuda_include=/cuda nccl_include=/nccl json_headers=/json
"""

# Logs its arguments, each followed by a tab, and finds fault with a file that asks for it.
TIDY = """
echo "$(printf '%s\\t' "$@")" >>"$HOME/tidied"
! grep -q FINDING "$4"
"""

ANALYZED = ["samples/cli/lib/npy.c", "tests/sim/launcher.c", "tests/sim/ptx/lexer.c"]
NOT_ANALYZED = ["bench/timer.cc", "samples/a b.cu", "tests/moe/kernels.cu", "tests/samples/rank.c"]
NOT_ANALYZED += ["tests/sim/tests/litmus.c", "tests/support/harness.cc"]
HOST_CALLS = "tools/lint/host_calls.cu"
HEADERS = ["all_headers.cu", HOST_CALLS]


class Lint(ScriptTest):
    def setUp(self):
        super().setUp()
        self.checkout = self.scratch / "checkout"
        for folder in ["tools/lint", "tools/toolchain"]:
            shutil.copytree(folder, self.checkout / folder)
        (self.checkout / "tools/toolchain/locate").unlink()
        self.mock("checkout/tools/toolchain/locate", LOCATE)
        self.environment["PYTHON"] = sys.executable
        (self.scratch / "bin").mkdir()
        (self.scratch / "bin/git").symlink_to(Path(os.environ["GIT"]).resolve())
        self.mock("linters/clang-tidy", TIDY)
        for name in ["buildifier", "clang-format", "shellcheck"]:
            self.mock(f"linters/{name}", "")

        self.write("checkout/.gitignore", "/build/\n")
        for name in [*ANALYZED, *NOT_ANALYZED, "include/sluice/host.h", "tests/moe/inner.h"]:
            self.write(f"checkout/{name}")
        self.write("checkout/tests/moe/outer.h", '#include "tests/moe/inner.h"\n')
        self.write("checkout/tests/moe/kernels.cu", '#include "tests/moe/outer.h"\n')
        self.git("init")
        self.commit()

    def git(self, *arguments):
        self.call("git", "-c", "user.name=a", "-c", "user.email=a@b", *arguments, cwd=self.checkout)

    def commit(self):
        self.git("add", ".")
        self.git("commit", "-m", "files")

    def lint(self, *arguments, status=0):
        """Returns clang-tidy's arguments for each file that it was run on."""
        log = self.write("tidied")
        _, self.error = self.call(self.checkout / "tools/lint/run", *arguments, status=status)
        runs = [line.split("\t")[:-1] for line in log.read_text().splitlines()]
        names = [Path(run[3]).name if run[3].startswith("/") else run[3] for run in runs]
        self.assertEqual(len(set(names)), len(names))
        return dict(zip(names, runs, strict=True))

    def test_the_analyzer_runs_on_the_simulator_the_c_programs_and_the_host_headers(self):
        runs = self.lint()
        self.assertCountEqual(runs, ANALYZED + NOT_ANALYZED + HEADERS)
        analyzed = [name for name, run in runs.items() if "--checks=-clang-analyzer-*" not in run]
        self.assertCountEqual(analyzed, [*ANALYZED, HOST_CALLS])
        for name in HEADERS:
            self.assertNotIn("--system-header-prefix=sluice/", runs[name])

    def test_changed_takes_edited_staged_and_new_files_and_passes_over_deleted_ones(self):
        self.assertEqual(self.lint("--changed"), {})
        self.write("checkout/bench/timer.cc", "staged")
        self.git("add", ".")
        self.write("checkout/samples/a b.cu", "edited")
        self.write("checkout/new.c")
        (self.checkout / ANALYZED[0]).unlink()
        changed = ["bench/timer.cc", "samples/a b.cu", "new.c"]
        self.assertCountEqual(self.lint("--changed"), changed)
        self.assertCountEqual(self.lint("--changed", "bench"), changed[:1])
        self.commit()
        self.assertEqual(self.lint("--changed"), {})
        self.assertCountEqual(self.lint("--changed=HEAD~1"), changed)

    def test_a_header_is_checked_through_a_source_that_includes_it(self):
        self.assertCountEqual(self.lint("tests/moe/inner.h"), ["tests/moe/kernels.cu"])
        self.assertCountEqual(self.lint("include/sluice/host.h"), HEADERS)
        self.write("checkout/include/sluice/pack/mask.h")
        self.assertCountEqual(self.lint("--changed"), ["all_headers.cu"])

    def test_a_finding_in_any_file_fails(self):
        self.write(f"checkout/{ANALYZED[0]}", "FINDING")
        self.lint(status=1)
        self.assertIn("Lint failed: clang-tidy", self.error)

    def test_bad_arguments_are_refused(self):
        for argument, cause in [
            ("--changed=nowhere", "'nowhere' is no commit"),
            ("--chnged", "[--changed[=COMMIT]]"),
            ("nowhere", "No files"),
        ]:
            self.assertEqual(self.lint(argument, status=2), {})
            self.assertIn(cause, self.error)

    def test_compile_commands_has_every_source_with_the_flags_that_lint_uses(self):
        runs = self.lint()
        self.call(self.checkout / "tools/lint/compile_commands")
        entries = json.loads((self.checkout / "compile_commands.json").read_text())
        self.assertCountEqual(
            [entry["file"] for entry in entries], [*ANALYZED, *NOT_ANALYZED, HOST_CALLS]
        )
        for entry in entries:
            run = runs[entry["file"]]
            flags = [f for f in run[run.index("--") + 1 :] if "system-header-prefix" not in f]
            self.assertEqual(entry["arguments"], ["clang", *flags, "-c", entry["file"]])
            self.assertEqual(entry["directory"], str(self.checkout))
