"""The kit in a CMake project."""

import os
import shutil
from pathlib import Path

from support import NCCL_INCLUDE, SAMPLE, SAMPLE_FILES, UserTest, blocks, dotted, version


class CMake(UserTest):
    def write_project(self, finding):
        """The page's project, with `finding` in place of its find_package."""
        project, _ = blocks("CMake")
        before, _, after = project.partition("find_package(sluice")
        text = before + finding + after.partition("\n")[2] if finding else project
        (self.project / "CMakeLists.txt").write_text(text)
        for file in SAMPLE_FILES:
            shutil.copy(file, self.project)

    def build_and_run(self):
        shared = "-DCMAKE_CUDA_RUNTIME_LIBRARY=Shared"  # for the simulator
        self.environment["NVCC_APPEND_FLAGS"] = self.environment["NVCC_APPEND_FLAGS"].replace(
            "-cudart=shared", ""
        )
        self.assertNotIn("Warning", self.succeed("cmake", "-B", "build", shared))
        self.succeed("cmake", "--build", "build")
        self.assert_sample_sums("build/masked_all_reduce")

    def install(self):
        """Leaves only the install, and not where it was made."""
        kit = self.copy_kit()
        _, lines = blocks("CMake")
        self.assertNotIn("Warning", self.shell(lines, cwd=kit))
        shutil.rmtree(kit)
        self.environment["CMAKE_PREFIX_PATH"] = (self.home / ".local").rename(self.home / "moved")

    def test_fetch_content_builds_a_sample_that_runs_and_installs_nothing_of_ours(self):
        (fetching,) = map(self.publish_kit(), blocks("FetchContent"))
        self.write_project(fetching)
        self.build_and_run()
        self.succeed("cmake", "--install", "build", "--prefix", "installed")
        self.assertFalse((self.project / "installed").exists())

    def test_find_package_builds_a_sample_that_runs(self):
        self.install()
        self.write_project(None)
        self.build_and_run()

    def test_the_archive_installs_a_simulator_that_runs_a_sample_and_tells_its_own_replay(self):
        self.succeed("tar", "-xzf", Path(os.environ["ARCHIVE"]).absolute())
        (kit,) = self.project.iterdir()
        self.succeed("nvcc", "-arch=sm_90", "-Iinclude", SAMPLE, "-lnccl", "-o", "../sum", cwd=kit)
        (self.home / "include").symlink_to(NCCL_INCLUDE)
        self.environment |= {
            "CC": str(Path(os.environ["HOST_CC"]).resolve()),
            "CUDAToolkit_ROOT": str(Path(os.environ["NVCC"]).resolve().parents[1]),
            "NCCL_HOME": str(self.home),
        }
        (lines,) = blocks("The simulator")
        self.assertNotRegex(self.shell(lines, cwd=kit), "[Ww]arning")
        shutil.rmtree(kit)
        simulator = (self.home / ".local").rename(self.home / "moved") / "bin/sluice-sim"

        self.assertIn("0 of 3072 sums are wrong", self.succeed(simulator, "--gpus", 3, "./sum"))
        failed = self.attempt(simulator, "--gpus", 3, "--die", 1, "--seeds", 2, "./sum")
        self.assertIn("replay with: sluice-sim --gpus 3 --seed 1 --die 1 ./sum", failed.stdout)

    def test_the_package_has_the_headers_version_and_serves_no_other_minor_one(self):
        self.install()
        major, minor, patch = version()
        (self.project / "CMakeLists.txt").write_text("""
            cmake_minimum_required(VERSION 3.21)
            project(asking LANGUAGES NONE)
            find_package(sluice ${WANTED} REQUIRED)
            message("found ${sluice_VERSION}.")
        """)
        found = self.succeed("cmake", "-B", "build", f"-DWANTED={major}.{minor}")
        self.assertIn(f"found {dotted(version())}.", found)
        for other in [(major, minor, patch + 1), (major, minor + 1), (0, 0, 1)]:
            with self.subTest(other):
                result = self.attempt("cmake", "-B", "build", f"-DWANTED={dotted(other)}")
                self.assertNotEqual(result.returncode, 0)
                self.assertIn(f"version: {dotted(version())}", result.stdout)
