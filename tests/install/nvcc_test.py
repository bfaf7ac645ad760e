"""The kit with a compiler and nothing else."""

import re
import shutil
from pathlib import Path

from support import SAMPLE, UserTest, blocks, dotted, version


class Nvcc(UserTest):
    def test_one_line_builds_a_copied_sample_that_runs(self):
        self.copy_kit().rename(self.project / "sluice")
        shutil.copy(SAMPLE, self.project)
        (line,) = blocks("nvcc")
        self.assertEqual(self.shell(line), "")
        self.assert_sample_sums("./masked_all_reduce")


class Version(UserTest):
    def test_the_bazel_module_has_the_headers_version(self):
        module = re.search(r'module\([^)]*version = "(.*?)"', Path("MODULE.bazel").read_text())
        self.assertEqual(module[1], dotted(version()))

    def test_the_macros_order_versions_for_the_preprocessor(self):
        major, minor, patch = version()
        (self.project / "version.c").write_text(f"""
            #include <sluice/host.h>
            #if SL_VERSION != SL_VERSION_OF({major}, {minor}, {patch})
            #error not its parts
            #elif SL_VERSION_MINOR > 99 || SL_VERSION_PATCH > 99
            #error a part is too large
            #elif SL_VERSION_OF(1, 2, 3) != 10203
            #error not the documented number
            #endif
        """)
        self.succeed("nvcc", "-E", "-I", self.copy_kit() / "include", "version.c")
