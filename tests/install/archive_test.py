"""The release archive."""

import os
import shutil
import tarfile
from pathlib import Path

from support import SAMPLE, UserTest, blocks, dotted, version

ARCHIVE = Path(os.environ["ARCHIVE"]).absolute()
TOP = f"sluice-{dotted(version())}"


def members():
    with tarfile.open(ARCHIVE) as archive:
        return [Path(name).relative_to(TOP) for name in archive.getnames()]


class Archive(UserTest):
    def test_its_sample_builds_and_runs(self):
        shutil.copy(ARCHIVE, self.project)
        _, lines = blocks("The release archive")
        self.assertEqual(self.shell(lines), "")
        self.assert_sample_sums(f"{TOP}/masked_all_reduce")

    def test_it_holds_the_kit_every_sample_and_the_manual(self):
        checkout = SAMPLE.resolve().parents[1]
        wanted = ["BUILD.bazel", "CMakeLists.txt", "LICENSE", "MODULE.bazel", "README.md"]
        for directory in ["docs", "include", "samples"]:
            for path in (checkout / directory).rglob("[!.]*"):
                if path.is_file() and path.suffix not in {".bazel", ".bzl", ".pyc"}:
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
