"""The release archive, and the version that names it. samples_test.py builds from it."""

import os
import re
import tarfile
from pathlib import Path

from support import SAMPLE, UserTest, dotted, version

ARCHIVE = Path(os.environ["ARCHIVE"]).absolute()
TOP = f"sluice-{dotted(version())}"


def members():
    with tarfile.open(ARCHIVE) as archive:
        return [Path(name).relative_to(TOP) for name in archive.getnames()]


class Archive(UserTest):
    def test_it_holds_the_kit_every_sample_the_simulator_and_the_manual(self):
        checkout = SAMPLE.resolve().parents[1]
        wanted = ["BUILD.bazel", "CMakeLists.txt", "LICENSE", "MODULE.bazel", "README.md"]
        for directory in ["docs", "include", "samples", "tests/sim"]:
            for path in (checkout / directory).rglob("[!.]*"):
                wants = path.is_file() and not path.is_relative_to(checkout / "tests/sim/tests")
                if wants and path.suffix not in {".bazel", ".bzl", ".pyc"}:
                    wanted.append(str(path.relative_to(checkout)))
        self.assertCountEqual(map(str, members()), wanted, "//:dist must list these")

    def test_other_times_modes_and_order_give_the_same_bytes(self):
        self.succeed("tar", "-xzf", ARCHIVE)
        tree = self.project / TOP
        for number, name in enumerate(members()):
            (tree / name).chmod(0o700)
            os.utime(tree / name, (number, number))
        self.environment["TZ"] = "UTC-9"
        self.succeed(Path("tools/dist.sh").absolute(), "again", *reversed(members()), cwd=tree)
        self.assertTrue((tree / "again").read_bytes() == ARCHIVE.read_bytes())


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
