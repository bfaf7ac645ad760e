"""Compiles every block of C in the manual, and shows that none can be skipped."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from extract import together
from pages import PageError, parse

NCCL_INCLUDE = Path(os.environ["NCCL_LIBRARY"]).parent.with_name("include")


def manual():
    paths = [Path("README.md"), *sorted(Path("docs").rglob("*.md"))]
    return [parse(str(path), path.read_text(encoding="utf-8")) for path in paths]


def compile_pages(pages):
    """Runs both of nvcc's passes but no assembler. -G spares it the inlining."""
    with tempfile.TemporaryDirectory(dir=os.environ.get("TEST_TMPDIR")) as scratch:
        source = Path(scratch, "manual.cu")
        source.write_text(together(pages), encoding="utf-8")
        command = [os.environ["NVCC"], "-std=c++17", "-arch=compute_90", "-G", "-cuda"]
        command += ["-Iinclude", "-isystem", NCCL_INCLUDE, "-isystem", os.environ["CUDA_INCLUDE"]]
        command += ["--Werror=all-warnings", "--diag-suppress=177,550"]  # but for unused names
        command += [source, "-o", source.with_suffix(".ii")]
        return subprocess.run(command, capture_output=True, text=True, check=False)


class Compiling(unittest.TestCase):
    def test_every_block_of_the_manual_compiles(self):
        pages = manual()
        with_code = {page.path for page in pages if page.blocks}
        self.assertLessEqual({"README.md", "docs/tutorial.md", "docs/guides/kernels.md"}, with_code)
        result = compile_pages(pages)
        self.assertEqual(result.returncode, 0, result.stderr)

    def test_a_mistake_in_any_context_is_reported_at_its_line(self):
        texts = {
            "file.md": "\n```c\n__global__ void k(sl_channel c) { sl_begin(c, 0); }\n```",
            "kernel.md": "<!-- in a kernel: sl_round round -->\n```c\nsl_end(round);\n```",
            "host.md": "<!-- on the host: sl_config config -->\n```c\nconfig.lane = 1;\n```",
            "no_context.md": "\n```c\nif (1) sl_launch_wait();\n```",
        }
        result = compile_pages([parse(path, text) for path, text in texts.items()])
        self.assertNotEqual(result.returncode, 0)
        for path in texts:
            self.assertIn(f"{path}(3): error", result.stderr)

    def test_a_call_from_the_wrong_side_is_reported(self):
        for place, call in [("in a kernel", "sl_abort(0);"), ("on the host", "sl_launch_wait();")]:
            with self.subTest(place):
                result = compile_pages([parse("page.md", f"<!-- {place}: -->\n```c\n{call}\n```")])
                self.assertIn("page.md(3): error: calling a __", result.stderr)


class Skipping(unittest.TestCase):
    def test_code_that_would_not_be_compiled_is_refused(self):
        for text, cause in [
            ("```\nint x;\n```", "language is ''"),
            ("```c skip\nint x;\n```", "language is 'c skip'"),
            ("```text\nsl_end(&round);\n```", "holds C"),
            ("~~~sh\n__global__ void k() {}\n~~~", "holds C"),
            ("    sl_end(&round);", "indented"),
            ("```c\nint x;", "never closed"),
        ]:
            with self.subTest(text), self.assertRaisesRegex(PageError, f"page.md:1: .*{cause}"):
                parse("page.md", text)

    def test_a_block_inside_a_list_is_found(self):
        (block,) = parse("page.md", "1. Then:\n\n   ```cuda\n   int x;\n   ```").blocks
        self.assertEqual((block.line, block.text.strip()), (4, "int x;"))
