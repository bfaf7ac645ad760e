"""The kit in another Bazel workspace, which may download nothing.

What Bazel itself would download, rules_cc included, is stood in for.
"""

import shutil
from pathlib import Path

from support import SAMPLE_FILES, UserTest, blocks

STAND_INS = """
load("//:native_rules.bzl", "native_rule_repositories")
native_rule_repositories()
"""

# What Bazel 7's own module asks for, besides rules_cc and platforms. Empty modules will do.
UNUSED_MODULES = ["apple_support", "buildozer", "protobuf", "zlib"]
UNUSED_MODULES += ["rules_java", "rules_license", "rules_proto", "rules_python"]

PLATFORMS = """
use_repo(use_extension("//host:extension.bzl", "host_platform"), "host_platform")
"""


class Bazel(UserTest):
    def bazel(self, *arguments):
        frugal = ["--host_jvm_args=-XX:TieredStopAtLevel=1", "--max_idle_secs=120"]
        startup = ["--ignore_all_rc_files", f"--output_base={self.home}/output", *frugal]
        return self.succeed("bazel", *startup, *arguments)

    def build_and_run(self, *flags):
        passed = [f"--action_env={name}" for name in self.environment]
        offline = ["--repository_disable_download", "--repository_cache="]
        compiler = f"--repo_env=CC={self.home}/bin/host_cc"
        self.bazel("build", *flags, *passed, *offline, compiler, "//:all", "@sluice//:all")
        self.assert_sample_sums("bazel-bin/masked_all_reduce")
        (self.project / "bazel-bin/masked_all_reduce").unlink()

    def stand_in_modules(self):
        """Returns the flags that replace each module, and the registry, with a directory."""
        modules = self.home / "modules"
        shutil.copytree(self.home / "output/external/rules_cc", modules / "rules_cc")
        shutil.copytree(self.home / "output/install/platforms", modules / "platforms")
        flags = [f"--registry={modules.as_uri()}"]
        for name in ["rules_cc", "platforms", *UNUSED_MODULES]:
            (modules / name).mkdir(exist_ok=True)
            text = f'module(name = "{name}")\n' + (PLATFORMS if name == "platforms" else "")
            (modules / name / "MODULE.bazel").write_text(text)
            flags.append(f"--override_module={name}={modules / name}")
        return flags

    # One test, since a second Bazel server would cost more than the second build does.
    def test_git_repository_and_git_override_each_build_a_sample_that_runs(self):
        workspace, module, build = map(self.publish_kit(), blocks("Bazel"))
        rules = ["tests/install/nvcc_binary.bzl", "tools/toolchain/native_rules.bzl"]
        for file in SAMPLE_FILES + rules:
            shutil.copy(file, self.project)
        rule = 'load(":nvcc_binary.bzl", "cuda_binary")\n'
        Path(self.project, "BUILD.bazel").write_text(rule + build)
        Path(self.project, "WORKSPACE").write_text(workspace + STAND_INS)
        self.addCleanup(self.bazel, "shutdown")
        self.build_and_run("--noenable_bzlmod", "--enable_workspace")

        flags = self.stand_in_modules()
        Path(self.project, "WORKSPACE").unlink()
        own = 'bazel_dep(name = "rules_cc", version = "0.1.1")\n'
        Path(self.project, "MODULE.bazel").write_text(own + module)
        self.build_and_run("--enable_bzlmod", "--noenable_workspace", *flags)
