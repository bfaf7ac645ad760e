"""Macros for CUDA libraries, programs, samples and tests."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("@rules_shell//shell:sh_test.bzl", "sh_test")
load(":launcher.bzl", "launcher")
load(":nvcc.bzl", "nvcc_objects")

# The copts of host code that takes longer to optimize than to run.
UNOPTIMIZED = ["-O0", "-U_FORTIFY_SOURCE"]

_SIMULATOR = "//tests/sim"

def _with(deps, dep):
    return deps if dep in deps else deps + [dep]

def _objects(name, srcs, deps, copts, testonly, also_for, tags = []):
    """Returns the srcs that give a C++ rule the compiled .cu files."""
    if not srcs:
        return []
    nvcc_objects(name = name + "_objects", srcs = srcs, deps = deps, copts = copts, testonly = testonly, also_for = also_for, tags = tags)
    return [name + "_objects"]

def cuda_library(name, srcs = [], hdrs = [], deps = [], copts = [], testonly = None, also_for = [], **kwargs):
    """A cc_library of .cu files. `copts` go to nvcc."""
    cc_library(
        name = name,
        srcs = _objects(name, srcs and srcs + hdrs, deps, copts, testonly, also_for, kwargs.get("tags", [])),
        hdrs = hdrs,
        deps = _with(deps, "@cuda//:runtime"),
        linkstatic = True,
        testonly = testonly,
        **kwargs
    )

def cuda_binary(name, srcs = [], deps = [], copts = [], testonly = None, also_for = [], **kwargs):
    """An executable made of .cu files, linked with the shared CUDA runtime. `copts` go to nvcc."""
    cc_binary(
        name = name,
        srcs = _objects(name, srcs, deps, copts, testonly, also_for, kwargs.get("tags", [])),
        deps = _with(deps, "@cuda//:runtime"),
        testonly = testonly,
        **kwargs
    )

def cuda_sample(name, srcs, deps, gpus = 128, **kwargs):
    """The executable `<name>_bin`, and a launcher for it.

    Args:
      name: the launcher, which runs it on GPUs or on the simulator.
      srcs: .cu files and their private headers.
      deps: libraries besides the kit.
      gpus: how many to simulate.
      **kwargs: as for cuda_binary.
    """
    deps = ["//:sluice"] + deps
    cuda_binary(name = name + "_bin", srcs = srcs, deps = deps, **kwargs)
    cc_library(name = name + "_deps", deps = deps)  # to link it again
    launcher(
        name = name,
        command = ["//tools:run_sample.sh", _SIMULATOR, name + "_bin"],
        flags = [str(gpus)],
        tags = kwargs.get("tags"),
    )

def cuda_test(name, runs, srcs = [], deps = [], data = [], long = [], **kwargs):
    """The GoogleTest executable `<name>_bin`, and tests that run it in the simulator.

    Args:
      name: the test for the key "" of `runs`; the others are `<name>_<key>`.
      runs: for each test, "SIMULATOR FLAGS" or "SIMULATOR FLAGS -- GOOGLETEST FLAGS".
      srcs: .cu files and their private headers.
      deps: libraries besides GoogleTest and the CUDA runtime.
      data: files that the tests read.
      long: the keys of `runs` that only //tests:long has.
      **kwargs: attributes of each test, such as size and shard_count.
    """
    binary = name + "_bin"
    cuda_binary(
        name = binary,
        srcs = srcs,
        deps = _with(deps, "@gtest//:main"),
        data = data,
        testonly = True,
        also_for = ["compute_80"] if "--arch 80" in " ".join(runs.values()) else [],
        visibility = kwargs.get("visibility"),
    )
    for key, run in runs.items():
        simulator_flags, _, test_flags = (" %s " % run).partition(" -- ")
        sh_test(
            name = name + "_" + key if key else name,
            srcs = ["//tools:run_gtest.sh"],
            args = ["$(rootpath %s) %s $(rootpath %s) %s" % (_SIMULATOR, simulator_flags, binary, test_flags)],
            data = [_SIMULATOR, binary],
            tags = ["manual"] if key in long else [],
            **kwargs
        )

def python_test(name, src = None, data = [], paths = {}, env = {}, python = "@python", long = False, **kwargs):
    """Runs a unittest file.

    Args:
      name: of the test.
      src: the file, by default `<name>.py`.
      data: files that it reads.
      paths: more of them, by the environment variable that gets the path of each.
      env: other variables.
      python: by default one that has NumPy.
      long: whether only //tests:long has the test.
      **kwargs: attributes of the test, such as size.
    """
    command = [python, "//tools:run_unittest.py", src or name + ".py"]
    if long:
        kwargs |= {"tags": ["manual"], "visibility": ["//tests:__pkg__"]}
    sh_test(
        name = name,
        srcs = ["//tools:run_python.sh"],
        args = ["$(rootpath %s)" % label for label in command],
        data = depset(command + data + paths.values()).to_list(),
        env = env | {variable: "$(rootpath %s)" % label for variable, label in paths.items()},
        **kwargs
    )
