"""bazelw and tools/toolchain/locate, on a mock machine that has only the tools a test gives it."""

import shlex
import shutil
from pathlib import Path

from support import ScriptTest

UTILITIES = (
    "bash cat chmod cp cut dirname env flock grep mkdir readlink rm sed sha256sum sleep tail touch "
    "echo sort uname xargs"
)

BAZEL = """
[[ $1 == --version ]] && echo "bazel {version}" && exit
printf '%s\\n' "$PWD" "$@"
"""

# Installs a Bazel that is packaged as conda-forge's is, with a wrapper that splits its arguments.
MICROMAMBA = """
echo "$*" >>"$HOME/installs"
while [[ $1 != --prefix ]]; do shift; done
[[ -e $2 ]] && echo "the prefix exists" && exit 1
mkdir -p "$2/bin" "$2/conda-meta"
[[ -n $INTERRUPT ]] && echo "connection lost" && exit 1
sleep "${DELAY:-0}"
cp "$HOME/package/bazel" "$HOME/package/bazel-real" "$2/bin"
"""


class MockMachine(ScriptTest):
    def setUp(self):
        super().setUp()
        self.checkout = self.scratch / "check out"
        shutil.copytree("tools/toolchain", self.checkout / "tools/toolchain")
        for name in ["bazelw", ".bazelversion"]:
            shutil.copy(name, self.checkout)
        self.bazelw = self.checkout / "bazelw"
        self.locate = self.checkout / "tools/toolchain/locate"

        self.mock("bin/gcc", "cat >/dev/null")
        for name in UTILITIES.split():
            (self.scratch / "bin" / name).symlink_to(shutil.which(name))
        self.environment["PATH"] = str(self.scratch / "bin")

    def add_bazel(self, version="7.7.1"):
        self.mock("bin/bazel", BAZEL.format(version=version))

    def add_package_manager(self, name="micromamba"):
        self.mock("package/bazel", '"$(dirname "$0")/bazel-real" $*')
        self.mock("package/bazel-real", BAZEL.format(version="7.7.1"))
        self.mock(f"bin/{name}", MICROMAMBA)

    def installs(self):
        log = self.scratch / "installs"
        return log.read_text().splitlines() if log.exists() else []


class Arguments(MockMachine):
    def test_pass_through_intact(self):
        self.add_bazel()
        arguments = ["run", "//x", "--", "--in", "my data/a b.npy", "", "*"]
        out, _ = self.call(self.bazelw, *arguments, cwd=self.checkout / "tools")
        self.assertEqual(out.splitlines(), [str(self.checkout / "tools"), *arguments])

    def test_pass_intact_to_an_installed_bazel(self):
        self.add_package_manager()
        out, _ = self.call(self.bazelw, "run", "a b", cwd=self.checkout)
        self.assertEqual(out.splitlines()[-2:], ["run", "a b"])

    def test_run_from_outside_the_checkout_keeps_the_working_directory(self):
        self.add_bazel()
        out, _ = self.call(self.bazelw, "run", "//x")
        directory, verb, run_under, target = out.splitlines()
        self.assertEqual((directory, verb, target), (str(self.checkout), "run", "//x"))
        wrapper = shlex.split(run_under.removeprefix("--run_under="))
        self.assertEqual(wrapper, ["env", f"BUILD_WORKING_DIRECTORY={self.scratch}"])


class Installing(MockMachine):
    def test_without_a_package_manager_it_says_what_to_install(self):
        _, error = self.call(self.bazelw, "version", status=1)
        self.assertIn("no micromamba, mamba or conda", error)
        self.assertIn("bazel=7.7.1", error)

    def test_a_usable_bazel_is_not_installed_again(self):
        self.add_bazel()
        self.add_package_manager()
        self.call(self.bazelw, "version")
        self.assertEqual(self.installs(), [])

    def test_a_bazel_of_another_major_version_is_passed_over(self):
        self.add_bazel("9.0.0")
        self.add_package_manager()
        self.call(self.bazelw, "version")
        self.assertEqual(len(self.installs()), 1)

    def test_install_all_ignores_the_machines_bazel(self):
        self.add_bazel()
        self.add_package_manager()
        out, _ = self.call(self.locate, "bazel", SLUICE_INSTALL_ALL="1")
        self.assertIn(f"bazel={self.scratch}/.cache/sluice/", out)

    def test_conda_installs_once_from_conda_forge_alone(self):
        self.add_package_manager("conda")
        self.call(self.bazelw, "version")
        self.call(self.bazelw, "version")
        (install,) = self.installs()
        self.assertIn("--override-channels --channel conda-forge bazel=7.7.1", install)

    def test_a_relative_cache_is_relative_to_the_user(self):
        self.add_package_manager()
        out, _ = self.call(self.bazelw, "version", SLUICE_CACHE="store")
        self.assertIn(f"--output_user_root={self.scratch}/store/", out)

    def test_an_interrupted_install_is_reported_and_redone(self):
        self.add_package_manager()
        _, error = self.call(self.bazelw, "version", INTERRUPT="1", status=1)
        self.assertIn("connection lost", error)
        self.call(self.bazelw, "version")
        self.assertEqual(len(self.installs()), 2)

    def test_runs_at_the_same_time_share_one_install(self):
        self.add_package_manager()
        for process in [self.start(self.bazelw, "version", DELAY="1") for _ in range(3)]:
            _, error = process.communicate()
            self.assertEqual(process.returncode, 0, error)
        self.assertEqual(len(self.installs()), 1)


class Finding(MockMachine):
    def add_cuda(self, name, release="13.0"):
        home = self.scratch / name
        self.mock(f"{name}/bin/nvcc", f"echo 'release {release},'; echo '#$ TOP={home}'")
        self.write(f"{name}/include/cuda_runtime_api.h")
        self.write(f"{name}/lib64/libcudart.so.{release.split('.')[0]}")
        return str(home)

    def add_nccl(self, name, version=22809):
        self.write(f"{name}/include/nccl.h", f"#define NCCL_VERSION_CODE {version}\n")
        self.write(f"{name}/include/nccl_device.h")
        self.write(f"{name}/lib/libnccl.so.2")
        return str(self.scratch / name)

    def put_on_path(self, home):
        self.mock("bin/nvcc", f'exec "{Path(home, "bin/nvcc")}" "$@"')

    def test_the_toolkit_behind_an_nvcc_script_is_found(self):
        home = self.add_cuda("toolkit")
        self.put_on_path(home)
        self.assertIn(f"cuda_home={home}\n", self.call(self.locate, "cuda")[0])

    def test_cuda_home_wins_over_the_path(self):
        self.put_on_path(self.add_cuda("other"))
        home = self.add_cuda("chosen", "12.8")
        self.assertIn(f"cuda_home={home}\n", self.call(self.locate, "cuda", CUDA_HOME=home)[0])

    def test_an_old_toolkit_is_passed_over_with_the_reason(self):
        home = self.add_cuda("new")
        self.put_on_path(home)
        out, error = self.call(self.locate, "cuda", CUDA_HOME=self.add_cuda("old", "12.4"))
        self.assertIn(f"cuda_home={home}\n", out)
        self.assertIn("it is CUDA 12.4", error)

    def test_nccl_home_wins_over_the_toolkits_nccl(self):
        self.add_nccl("toolkit")
        home = self.add_nccl("chosen", 23203)
        out, _ = self.call(self.locate, "nccl", CUDA_HOME=self.add_cuda("toolkit"), NCCL_HOME=home)
        self.assertIn(f"nccl_include={home}/include\n", out)

    def test_a_toolkit_without_nvrtcs_header_leads_to_an_install_for_its_cuda(self):
        home = self.add_cuda("toolkit", "12.8")
        self.write("toolkit/lib64/libnvrtc.so.12")
        _, error = self.call(self.locate, "nvrtc", CUDA_HOME=home, status=1)
        self.assertIn("cuda-version=12.9 cuda-nvrtc-dev", error)
        self.write("toolkit/include/nvrtc.h")
        out, _ = self.call(self.locate, "nvrtc", CUDA_HOME=home)
        self.assertIn(f"nvrtc_library={home}/lib64/libnvrtc.so.12\n", out)

    def test_gpus_are_listed_by_major_compute_capability(self):
        self.assertEqual(self.call(self.locate, "gpus")[0], "gpus=\n")
        self.mock("bin/nvidia-smi", "echo 'No devices were found'; exit 6")
        self.assertEqual(self.call(self.locate, "gpus")[0], "gpus=\n")
        self.mock("bin/nvidia-smi", "printf '%s\\n' 10.0 8.0 8.6")
        self.assertEqual(self.call(self.locate, "gpus")[0], "gpus=8 10\n")

    def test_every_package_has_an_exact_version(self):
        files = list(Path("tools/toolchain/environments").iterdir())
        self.assertGreater(len(files), 10)
        for line in (line for file in files for line in file.read_text().splitlines()):
            self.assertRegex(line, r"^(#.*|cuda-version=\d+\.\d+|[\w-]+=\d+(\.\d+){2,})$")

    def test_an_old_cmake_leads_to_an_install(self):
        self.mock("bin/cmake", "echo cmake version 3.20.6")
        self.assertIn("no usable cmake", self.call(self.locate, "cmake", status=1)[1])
        cmake = self.mock("bin/cmake", "echo cmake version 4.0.1")
        self.assertEqual(self.call(self.locate, "cmake")[0], f"cmake={cmake}\n")

    def test_spin_is_the_model_checker_and_not_its_namesake(self):
        self.mock("bin/spin", "echo 'spin, version 0.14'")
        self.assertIn("no usable spin, and no apt-get", self.call(self.locate, "spin", status=1)[1])
        spin = self.mock("bin/spin", "echo 'Spin Version 6.5.2 -- 6 December 2019'")
        self.assertEqual(self.call(self.locate, "spin")[0], f"spin={spin}\n")

    def test_an_old_nccl_is_passed_over_with_the_reason(self):
        self.add_nccl("toolkit")
        toolkit, old = self.add_cuda("toolkit"), self.add_nccl("old", 22707)
        out, error = self.call(self.locate, "nccl", CUDA_HOME=toolkit, NCCL_HOME=old)
        self.assertIn(f"nccl_include={toolkit}/include\n", out)
        self.assertIn("22707", error)
