"""Compiles the kit in the ways that users do outside Bazel."""

import ctypes
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

NVCC, CLANG, HOST_CC = (os.path.abspath(os.environ[n]) for n in ["NVCC", "CLANG", "HOST_CC"])
KIT = Path("include/sluice")
HEADERS = {str(path.relative_to(KIT)) for path in KIT.rglob("*.h")}
# These need the CUDA runtime, or NCCL's C++.
HOST_HEADERS = {name for name in HEADERS if name.startswith(("host", "nccl", "net"))}
HOST_HEADERS |= {"moe_host.h", "moe_nccl.h"}
C11 = ["-x", "c", "-std=c11", "-Iinclude", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
NVPTX = ["--target=nvptx64-nvidia-cuda", "--cuda-feature=+ptx82", "-ffreestanding", "-nostdinc"]


class CompileTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory(dir=os.environ.get("TEST_TMPDIR"))
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name)

    def succeeds(self, *command, **options):
        result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result


class InlinePtx(unittest.TestCase):
    def test_no_operand_is_both_read_and_written(self):
        # nvcc 13.0 can lose the copy into such an operand, depending on the code around the call.
        for header in KIT.rglob("*.h"):
            self.assertNotRegex(header.read_text(), r'"\+\w"\(', header.name)


class AsC11(CompileTest):
    def test_each_device_header_compiles_alone_with_no_other_include_path(self):
        headers = HEADERS - HOST_HEADERS
        self.assertIn("sluice.h", headers)
        for header in sorted(headers):
            for arch in ["sm_80", "sm_90"]:
                with self.subTest(header, arch=arch):
                    command = [CLANG, *C11, *NVPTX, f"-march={arch}", "-fsyntax-only", "-"]
                    self.succeeds(*command, input=f"#include <sluice/{header}>\nint not_empty;\n")

    def test_kernels_assemble(self):
        ptx = self.scratch / "kernels.ptx"
        for arch in ["sm_80", "sm_90"]:
            with self.subTest(arch):
                command = [CLANG, *C11, *NVPTX, f"-march={arch}", "-O2", "-S"]
                self.succeeds(*command, "tests/codegen/c11_kernels.c", "-o", ptx)
                text = ptx.read_text()
                self.assertEqual(text.count(".entry "), 10)
                self.assertEqual("multimem.ld_reduce" in text, arch == "sm_90")
                self.succeeds(NVCC, f"-arch={arch}", "-cubin", ptx, "-o", ptx.with_suffix(".cubin"))

    def test_host_headers_compile_alone_with_the_host_compiler(self):
        for header in ["host.h", "host/config.h", "host/error.h", "moe_host.h", "net_types.h"]:
            with self.subTest(header):
                command = [HOST_CC, *C11, "-isystem", os.environ["CUDA_INCLUDE"], "-O2", "-c", "-"]
                source = f"#include <sluice/{header}>\n"
                self.succeeds(*command, "-o", self.scratch / "header.o", input=source)


class WithNvrtc(CompileTest):
    def test_kernels_compile_with_only_the_kit_on_the_include_path(self):
        nvrtc, program = ctypes.CDLL(os.path.abspath(os.environ["NVRTC"])), ctypes.c_void_p()
        text = Path("tests/codegen/c11_kernels.c").read_bytes()
        source = text.replace(b"__attribute__((nvptx_kernel))", b"__global__")
        nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernels.cu", 0, None, None)
        options = (ctypes.c_char_p * 2)(b"-Iinclude", b"-arch=compute_90")
        status = nvrtc.nvrtcCompileProgram(program, len(options), options)
        size = ctypes.c_size_t()
        nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
        log = ctypes.create_string_buffer(size.value)
        nvrtc.nvrtcGetProgramLog(program, log)
        self.assertEqual((status, log.value), (0, b""))


class WithNvcc(CompileTest):
    def test_a_debug_build_for_sm_80_assembles(self):
        # Nothing is folded under -G, so an sm_90 instruction behind a plain `if` would reach ptxas.
        source = self.scratch / "kernels.cu"
        text = Path("tests/codegen/c11_kernels.c").read_text()
        source.write_text(text.replace("__attribute__((nvptx_kernel))", "__global__"))
        cubin = source.with_suffix(".cubin")
        self.succeeds(NVCC, "-arch=sm_80", "-G", "-Iinclude", "-cubin", source, "-o", cubin)
        self.assertIn(b"use_window", cubin.read_bytes())

    def test_the_receive_leaves_a_kernel_44_kib_of_static_shared_memory(self):
        source = """#include <sluice/sluice.h>
        __global__ void dispatch(sl_moe moe) {
          __shared__ volatile sl_u32 own[44 * 256];
          own[threadIdx.x] = 1;
          sl_moe_call call = sl_moe_begin(moe, own[0]);
          sl_moe_receive(&call);
        }"""
        (self.scratch / "own.cu").write_text(source)
        flags = ["-arch=sm_90", "-Iinclude", "-cubin", "-o", self.scratch / "own.cubin"]
        self.succeeds(NVCC, *flags, self.scratch / "own.cu")

    def test_an_architecture_before_sm_80_is_refused_with_advice(self):
        command = [NVCC, "-arch=sm_75", "-x", "cu", "-E", "include/sluice/sluice.h"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("needs sm_80 or later", result.stderr)
