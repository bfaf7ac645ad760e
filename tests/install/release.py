"""Commit 9daefbe, which was released, beside today's headers. The archive was made with:

git archive 9daefbe docs/reference.md include 'samples/*.c' 'samples/*.cu' 'samples/*.h' | gzip -9n
"""

import os
from pathlib import Path

from support import NCCL_INCLUDE, UserTest

ARCHIVE = Path("tests/install/release_9daefbe.tar.gz").absolute()
TODAY = ["-I.", "-I", Path("include").absolute()]
NVCC = ["nvcc", "-arch=sm_90", "-std=c++17", "--Werror=all-warnings", *TODAY]


class ReleaseTest(UserTest):
    def setUp(self):
        super().setUp()
        self.succeed("tar", "-xzf", ARCHIVE)
        # Out of the compiler's reach, so that the old programs can only find today's headers.
        self.old_headers = (self.project / "include").rename(self.home / "old_include")

    def sources(self, pattern):
        found = sorted(self.project.glob(pattern))
        self.assertNotEqual(found, [])
        return found

    def compile_c(self, *flags):
        system = ["-isystem", NCCL_INCLUDE, "-isystem", os.environ["CUDA_INCLUDE"]]
        strict = ["-std=c11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror"]
        self.succeed("host_cc", *strict, *TODAY, *system, *flags, *self.sources("samples/*/*.c"))
