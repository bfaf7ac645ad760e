"""Macros for the tests that run in the simulator."""

load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:cuda.bzl", "UNOPTIMIZED", "cuda_binary", "cuda_library", "cuda_test", "python_test")

_SANITIZERS = ["//tests/sim:sanitized/libasan.so", "//tests/sim:sanitized/libubsan.so"]

_FOR_TESTS = {"testonly": True, "visibility": ["//tests:__subpackages__"]}

# The runs of a suite that must hold on every machine. They select cases by their parameters.
EVERY_MACHINE = {
    "": "--gpus 8",
    "one_gpu": "--gpus 1 --seed 2 -- --gtest_filter=-*Multicast*",
    "sm80": "--gpus 4 --arch 80 --seed 3 -- --gtest_filter=*/Unicast*",
}

# The cases that need more than eight GPUs.
MANY_GPUS = {
    "many_gpus": "--gpus 128 -- --gtest_filter=" + ":".join(
        ["*cast*%d" % ranks for ranks in (9, 20, 32, 72, 128)] + ["*NotReceived*cast*"],
    ),
}

def test_kernels(name, stem = None, deps = [], **kwargs):
    """Compiles `kernels/<stem>.cu`, which `kernels/<stem>.h` declares.

    Args:
      name: the library.
      stem: the files' name, by default the library's without `_kernels`.
      deps: libraries besides the kit.
      **kwargs: attributes of the cuda_library, such as copts and also_for.
    """
    stem = stem or name.removesuffix("_kernels")
    cuda_library(
        name = name,
        srcs = ["kernels/%s.cu" % stem],
        hdrs = ["kernels/%s.h" % stem] + native.glob(["kernels/*.cuh"], allow_empty = True),
        deps = ["//tests/support:kernel"] + deps,
        alwayslink = True,
        **(_FOR_TESTS | kwargs)
    )

def test_library(name, srcs, deps, hdrs = [], tags = []):
    """Compiles C++ files as one unit, after the precompiled GoogleTest.

    Each `_test.cc` gets a namespace, so that its helpers' names need not differ from the others'.

    Args:
      name: the library.
      srcs: .cc files, with no macro defined ahead of an #include.
      deps: the libraries that they use.
      hdrs: headers besides those that are named as one of srcs.
      tags: of the library.
    """
    lines = []
    for src in srcs:
        include = '#include "$(rootpath %s)"' % src
        is_cases = src.endswith("_test.cc")
        lines += ["namespace %s {" % src.removesuffix(".cc"), include, "}"] if is_cases else [include]
    native.genrule(
        name = name + "_unit",
        srcs = srcs,
        outs = [name + "_unit.cc"],
        cmd = "grep -h '^#include' $(SRCS) > $@ && echo '%s' >> $@" % "\n".join(lines),
        testonly = True,
    )
    cc_library(
        name = name,
        srcs = [name + "_unit.cc"],
        hdrs = hdrs + native.glob([src.removesuffix(".cc") + ".h" for src in srcs], allow_empty = True),
        textual_hdrs = srcs,
        copts = UNOPTIMIZED + ["-fpch-deps", "-include", "tests/support/precompiled.h"],
        implementation_deps = ["//tests/support:precompiled"],
        linkstatic = True,
        tags = tags,
        deps = deps,
        alwayslink = True,
        **_FOR_TESTS
    )

def _cases(name, cases, deps):
    if not cases:
        return deps
    test_library(name + "_cases", cases, deps)
    return [name + "_cases"]

def kit_test(name, runs, deps, cases = [], size = "medium", **kwargs):
    """A cuda_test of the kit, which fails unless the simulator gives it a GPU.

    Args:
      name: as for cuda_test.
      runs: as for cuda_test.
      deps: kernels, the harness, and cases that several programs share.
      cases: its `_test.cc` files.
      size: "small" for the tests of --config=quick, which must stay within two minutes in all.
      **kwargs: as for cuda_test.
    """
    cuda_test(
        name = name,
        size = size,
        env = {"SLUICE_TEST_EXPECTS_GPU": "1"},
        runs = runs,
        deps = _cases(name, cases, deps),
        **(_FOR_TESTS | kwargs)
    )

def kit_program(name, cases, deps, test = None, long = False):
    """A GoogleTest program, and the simulator_test that runs it under many of the simulator's flags.

    Args:
      name: the program.
      cases: as for kit_test.
      deps: as for kit_test.
      test: by default `<name>_test`.
      long: whether only //tests:long has it.
    """
    cuda_binary(name = name, deps = _cases(name, cases, deps), tags = ["manual"] if long else [], **_FOR_TESTS)
    simulator_test(name = test or name + "_test", program = name, long = long)

def simulator_test(name, program = None, data = [], paths = {}, plain = True, sanitized = False, long = False):
    """Runs `<name>.py`, which finds the program in $PROGRAM and the simulator through simulator.py.

    Args:
      name: the test on the ordinary simulator.
      program: a CUDA executable, by default `name` without `_test`.
      data: other files that the test reads.
      paths: further programs, by the variable that gets the path of each.
      plain: whether to define `<name>`.
      sanitized: whether to define `<name>_sanitized`, on the build with ASan and UBSan.
      long: whether only //tests:long has `<name>`.
    """
    data = data + ["//tests/support:simulator.py"]
    paths = paths | {"PROGRAM": program or name.removesuffix("_test"), "SIM": "//tests/sim"}
    env = {"PYTHONPATH": "tests/support"}
    if plain:
        python_test(name = name, data = data, paths = paths, env = env, long = long)
    if sanitized:
        python_test(
            name = name + "_sanitized",
            src = name + ".py",
            data = data + _SANITIZERS,
            paths = paths | {"SIM": "//tests/sim:sanitized/sim"},
            env = env | {"SANITIZERS": " ".join(["$(rootpath %s)" % library for library in _SANITIZERS])},
            long = True,
        )
