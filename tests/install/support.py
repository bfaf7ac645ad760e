"""A user's machine: an empty directory, a copy of the kit, and the tools on the PATH.

What the user types and writes is taken from docs/install.md, so the page is what is tested.
"""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

SAMPLE = Path("samples/masked_all_reduce.cu")
SAMPLE_FILES = [SAMPLE, SAMPLE.with_name("common.h")]
NCCL_LIBRARY = Path(os.environ["NCCL_LIBRARY"]).absolute()
NCCL_INCLUDE = NCCL_LIBRARY.parent.with_name("include")
TOOLS = ["BAZEL", "CMAKE", "GIT", "HOST_CC", "MAKE", "NVCC", "SIM"]


def version():
    text = Path("include/sluice/version.h").read_text()
    return [int(re.search(rf"SL_VERSION_{p} (\d+)", text)[1]) for p in ["MAJOR", "MINOR", "PATCH"]]


def dotted(numbers):
    return ".".join(map(str, numbers))


def blocks(heading):
    """The code blocks under a heading of the page."""
    page = Path("docs/install.md").read_text(encoding="utf-8")
    (section,) = re.findall(rf"^##+ {heading}\n(.*?)(?=^##|\Z)", page, re.MULTILINE | re.DOTALL)
    return re.findall(r"^```\w+\n(.*?)^```$", section, re.MULTILINE | re.DOTALL)


class UserTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory(dir=os.environ.get("TEST_TMPDIR"))
        self.addCleanup(scratch.cleanup)
        self.home = Path(scratch.name).resolve()
        self.project = self.home / "project"
        for name in ["bin", "lib", "project"]:
            (self.home / name).mkdir()
        for tool in filter(os.environ.__contains__, TOOLS):
            (self.home / "bin" / tool.lower()).symlink_to(Path(os.environ[tool]).absolute())

        # An NCCL from conda-forge needs the C++ library that lies beside it.
        libraries = [Path(os.environ["CUDA_LIBRARY"]).absolute(), NCCL_LIBRARY]
        for library in [*libraries, *NCCL_LIBRARY.resolve().parent.glob("libstdc++.so.6")]:
            (self.home / "lib" / library.name).symlink_to(library)
        for library in libraries:
            (self.home / "lib" / library.stem).symlink_to(library)

        self.environment = {
            "HOME": str(self.home),
            "TMPDIR": str(self.home),
            "PATH": f"{self.home}/bin:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": f"{self.home}/lib",
            "LIBRARY_PATH": f"{self.home}/lib",
            # Where NCCL is, and what the simulator needs of any program.
            "NVCC_APPEND_FLAGS": f'-I"{NCCL_INCLUDE}" -L"{self.home}/lib" '
            "-cudart=shared --no-compress",
        }

    def attempt(self, *command, cwd=None):
        return subprocess.run(
            list(map(str, command)),
            cwd=cwd or self.project,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )

    def succeed(self, *command, cwd=None):
        """Returns all that the command printed."""
        result = self.attempt(*command, cwd=cwd)
        self.assertEqual(result.returncode, 0, result.stdout)
        return result.stdout

    def shell(self, lines, cwd=None):
        return self.succeed("sh", "-ec", lines, cwd=cwd)

    def copy_kit(self):
        """The checkout with no directory but include/, so no build can lean on our tools."""
        kit = self.home / "sluice"
        shutil.copytree("include", kit / "include")
        for file in filter(Path.is_file, Path().iterdir()):
            shutil.copy(file, kit)
        return kit

    def publish_kit(self):
        """Makes the copy a git repository, and returns what points a code block at it."""
        kit = self.copy_kit()
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in [["init"], ["add", "."], ["commit", "--message=Sluice"]]:
            self.succeed(*git, *step, cwd=kit)
        commit = self.succeed(*git, "rev-parse", "HEAD", cwd=kit).strip()
        return lambda block: block.replace("GIT_URL", kit.as_uri()).replace("GIT_COMMIT", commit)

    def assert_sample_sums(self, program):
        output = self.succeed("sim", "--gpus", 3, program)
        self.assertIn("element 5 sums to 11 without rank 2's NaN; 0 of 3072 sums are wrong", output)
