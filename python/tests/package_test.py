"""Installing the package, and building with what it carries."""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from importlib import metadata
from pathlib import Path

import sluice

CHECKOUT = Path(os.environ["SLUICE_CHECKOUT"])
INSTALLED = Path(sluice.__file__).parent
FIRST_USE = "import sluice; sluice.spawn(1, lambda group: print('ranks:', group.ranks))"


def files(root):
    paths = (p for p in root.rglob("*") if p.is_file() and "__pycache__" not in p.parts)
    return {path.relative_to(root): path.read_bytes() for path in paths}


class Package(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="a user ")))

    def attempt(self, *command, **variables):
        """Outside the simulator, unless the command starts it."""
        environment = {**os.environ, "LD_PRELOAD": "", **variables}
        words = list(map(str, command))
        return subprocess.run(
            words,
            cwd=self.scratch,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def succeed(self, *command, **variables):
        done = self.attempt(*command, **variables)
        self.assertEqual(done.returncode, 0, done.stdout)
        return done.stdout

    def first_use(self, *flags, before="", **variables):
        return self.attempt(
            os.environ["SLUICE_SIM"], *flags, sys.executable, "-c", before + FIRST_USE, **variables
        ).stdout

    def test_the_wheel_has_the_headers_and_their_version(self):
        self.assertFalse(INSTALLED.is_relative_to(CHECKOUT))
        self.assertEqual(files(Path(sluice.get_include())), files(CHECKOUT / "include"))
        (self.scratch / "v.c").write_text(
            "#include <sluice/version.h>\nSL_VERSION_MAJOR.SL_VERSION_MINOR.SL_VERSION_PATCH"
        )
        text = self.succeed(os.environ["NVCC_CCBIN"], "-E", "-P", "-I", sluice.get_include(), "v.c")
        self.assertEqual("".join(text.split()), metadata.version("sluice-cuda"))

    def test_a_git_url_gives_the_same_package(self):
        repository = self.scratch / "repository"
        listed = self.succeed(
            "git", "-C", CHECKOUT, "ls-files", "--cached", "--others", "--exclude-standard"
        )
        for name in listed.splitlines():
            if (CHECKOUT / name).is_file():
                (repository / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(CHECKOUT / name, repository / name)
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
            self.succeed("git", "-C", repository, *identity, *step)
        self.succeed(
            sys.executable, "-m", "pip", "install", "--target", "site", f"git+{repository.as_uri()}"
        )
        self.assertEqual(files(self.scratch / "site/sluice"), files(INSTALLED))

    def test_importing_it_needs_no_other_package(self):
        self.assertIsNone(metadata.requires("sluice-cuda"))
        script = "import sluice; print(sluice.get_include())"
        self.assertEqual(
            self.succeed(sys.executable, "-S", "-c", script).strip(), sluice.get_include()
        )

    def test_cmake_finds_this_minor_version_and_no_other(self):
        major, minor, _ = map(int, metadata.version("sluice-cuda").split("."))
        (self.scratch / "main.c").write_text(
            "#include <sluice/version.h>\nint main(void) { return !SL_VERSION; }\n"
        )
        (self.scratch / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.21)\nproject(user C)\n"
            "find_package(sluice ${WANTED} REQUIRED)\n"
            "add_executable(main main.c)\ntarget_link_libraries(main sluice::sluice)\n"
        )
        cmake = [
            os.environ["CMAKE"],
            "-B",
            "build",
            f"-Dsluice_DIR={sluice.get_cmake_dir()}",
            f"-DCMAKE_C_COMPILER={os.environ['NVCC_CCBIN']}",
        ]
        for wanted in ("", f"{major}.{minor}"):
            self.succeed(*cmake, f"-DWANTED={wanted}")
        self.succeed(cmake[0], "--build", "build")
        self.succeed("build/main")
        for wanted in (f"{major}.{minor + 1}", f"{major}.{minor}.99", f"{major}.{minor - 1}"):
            self.assertIn("not accepted", self.attempt(*cmake, f"-DWANTED={wanted}").stdout)

    def test_a_second_process_builds_nothing(self):
        self.assertIn("ranks: 1", self.first_use())
        audit = (
            "import sys; sys.addaudithook(lambda e, a: e == 'subprocess.Popen' and print(a[1]));"
        )
        output = self.first_use(before=audit)
        self.assertIn("ranks: 1", output)
        self.assertIn("--version", output)
        self.assertNotIn("-o", output.replace("'", " ").split())

    def test_what_the_first_use_lacks_is_named(self):
        (self.scratch / "file").touch()
        self.assertIn("set SLUICE_CACHE", self.first_use(SLUICE_CACHE=str(self.scratch / "file")))
        self.assertIn(
            "no symmetric memory",
            self.first_use(
                "--gpus", 2, "--no-symmetric", before="import sluice; sluice.spawn(2, print);"
            ),
        )
        hidden = "import shutil; shutil.which = lambda _: None;"
        self.assertIn("needs nvcc", self.first_use(before=hidden, CUDA_HOME=""))
        no_gpu = self.attempt(sys.executable, "-c", FIRST_USE, CUDA_VISIBLE_DEVICES="")
        self.assertIn("UnsupportedError: CUDA cannot use GPU 0", no_gpu.stdout)

    def test_the_nccl_that_is_loaded_decides(self):
        for version, cause in [
            (22703, "2.27.3, from .*needs 2.28.7"),
            (29901, "2.99.1, from .*no headers of that"),
        ]:
            (self.scratch / "nccl.c").write_text(
                f"int ncclGetVersion(int *v) {{ *v = {version}; return 0; }}"
            )
            self.succeed(
                os.environ["NVCC_CCBIN"],
                "-shared",
                "-fPIC",
                "-Wl,-soname,libnccl.so.2",
                "nccl.c",
                "-o",
                "other.so",
            )
            self.assertRegex(
                self.first_use(before="import ctypes; ctypes.CDLL('./other.so');"), cause
            )
