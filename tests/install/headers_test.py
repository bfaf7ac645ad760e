"""Every header builds without a warning, in two files of one program, beside other libraries."""

import os
from pathlib import Path

from support import NCCL_INCLUDE, UserTest

HERE, KIT = Path("tests/install").absolute(), Path("include").absolute()
WARNINGS = ["--Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror"]
AS_SYSTEM_HEADERS = ["-isystem", NCCL_INCLUDE, "-isystem", os.environ["CUDA_INCLUDE"]]

# The simulator serves only GIN's proxy back end, and the others take long to compile.
ONLY_THE_PROXY = [f"-DNCCL_GIN_{name}_ENABLE=0" for name in ["EFA_GDA", "GDAKI", "GPI"]]


class Headers(UserTest):
    def build(self, *flags, first=()):
        nvcc = ["nvcc", "-arch=sm_90", *flags, *WARNINGS, "-I", KIT]
        self.assertEqual(self.succeed(*nvcc, *first, "-c", HERE / "kit_first.cu"), "")
        # A file that includes nccl_device.h before the kit must itself keep NCCL's warnings out.
        self.assertEqual(self.succeed(*nvcc, *AS_SYSTEM_HEADERS, "-c", HERE / "kit_last.cu"), "")
        self.assertEqual(self.succeed(*nvcc, "kit_first.o", "kit_last.o", "-lnccl"), "")

        # The two files share the last error.
        result = self.attempt("./a.out", "refused")
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stdout, r"^error: \w")

    def assert_sums(self, nodes):
        total = sum(rank + i for rank in range(4) for i in range(50)) - 3
        lines = [f"node {rank * nodes // 4}: {total}" for rank in range(4)]
        output = self.succeed("sim", "--gpus", 4, "--nodes", nodes, "./a.out")
        self.assertEqual(output.splitlines(), lines)

    def test_the_program_includes_every_header(self):
        used = self.succeed("nvcc", "-arch=sm_90", "-M", "-I", KIT, HERE / "kit_first.cu")
        headers = {path.resolve() for path in KIT.rglob("*.h")}
        self.assertIn((KIT / "sluice/net/hop.h").resolve(), headers)
        self.assertEqual(headers - {Path(word).resolve() for word in used.split()}, set())

    def test_optimised_cxx20_with_fast_math_sums_around_a_nan(self):
        self.build("-std=c++20", "-O3", "--use_fast_math", *ONLY_THE_PROXY)
        self.assert_sums(nodes=1)
        self.assert_sums(nodes=2)
        result = self.attempt("sim", "--gpus", 4, "--nodes", 2, "--no-gin", "./a.out")
        self.assertEqual(result.returncode, 1)
        self.assertIn("no GPU-initiated networking", result.stdout)

    def test_relocatable_cxx17_links_a_debug_file_with_an_optimised_one(self):
        self.build("-std=c++17", "-O2", "-rdc=true", first=["-G"])

    def test_headers_of_nccl_before_2_28_7_are_refused_by_name(self):
        (self.project / "nccl_device.h").write_text("")
        command = ["host_cc", "-E", "-I", self.project, KIT / "sluice/net/nccl_api.h"]
        (self.project / "nccl.h").write_text("#define NCCL_VERSION_CODE 22807\n")
        self.succeed(*command)
        (self.project / "nccl.h").write_text("#define NCCL_VERSION_CODE 22803\n")
        result = self.attempt(*command)
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("needs NCCL 2.28.7 or later", result.stdout)

    def test_the_host_headers_need_only_a_cxx_compiler(self):
        source = self.project / "host.cc"
        names = ["host.h", "moe_host.h", "net_types.h"]
        source.write_text("".join(f"#include <sluice/{name}>\n" for name in names))
        for standard in ["c++17", "c++20"]:
            with self.subTest(standard):
                flags = [f"-std={standard}", "-O2", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
                self.succeed("host_cc", *flags, "-I", KIT, *AS_SYSTEM_HEADERS, "-c", source)
