"""External repositories for what tools/toolchain/locate finds or installs.

Bazel evaluates a repository only when a target needs it, so a sample installs no test tools.
"""

_ENVIRON = [
    "CC",
    "CONDA_PREFIX",
    "CUDA_HOME",
    "NCCL_HOME",
    "PATH",
    "SLUICE_CACHE",
    "SLUICE_INSTALL_ALL",
    "XDG_CACHE_HOME",
]

_PREAMBLE = """\
load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])
"""

def _locate(ctx, component):
    """Returns the component's facts, and has the repository remade when their files change."""
    for script in ["conda.sh", "facts.sh", "locate"]:
        ctx.watch(Label("//tools/toolchain:" + script))
    for environment in ctx.path(Label("//tools/toolchain:locate")).dirname.get_child("environments").readdir():
        if environment.basename.startswith(component):
            ctx.watch(environment)
    ctx.report_progress("Finding or installing " + component)
    result = ctx.execute([Label("//tools/toolchain:locate"), component], timeout = 7200)
    if result.return_code != 0:
        fail("\n" + result.stderr)
    if result.stderr:
        print("\n" + result.stderr)  # buildifier: disable=print
    facts = dict([line.split("=", 1) for line in result.stdout.splitlines()])
    if "stamp" in facts:
        ctx.watch(facts["stamp"])
    return facts

def _link_library(ctx, path):
    # Two repositories may offer libstdc++, and Bazel refuses two libraries of the same path.
    name = "%s_lib/%s" % (ctx.name, ctx.path(path).basename)
    ctx.symlink(path, name)
    return name

def _link_libstdcxx(ctx, facts):
    return [_link_library(ctx, facts["libstdcxx"])] if "libstdcxx" in facts else []

def _wrap_program(ctx, name, command):
    """Writes a script that runs a program where it is installed, beside the files that it needs."""
    ctx.watch(command[0])
    words = " ".join(["'%s'" % word.replace("'", "'\\''") for word in command])
    version = ctx.execute([command[0], "--version"]).stdout

    # The version is in the script so that an upgrade in place reruns the actions that use it.
    ctx.file(name, '#!/bin/sh\n# %s\nexec %s "$@"\n' % (version.replace("\n", " "), words))

def _cuda_impl(ctx):
    facts = _locate(ctx, "cuda")
    for entry in ctx.path(facts["cuda_include"]).readdir():
        name = entry.basename
        if name in ("crt", "nv") or (name.endswith((".h", ".hpp")) and not name.startswith("nccl")):
            ctx.symlink(entry, "include/" + name)
    _wrap_program(ctx, "nvcc", [facts["nvcc"], "-ccbin", _locate(ctx, "compiler")["cc"]])
    ctx.file("paths.bzl", "TOOLKIT_INCLUDE = %r\n" % facts["cuda_include"])
    ctx.file("BUILD.bazel", _PREAMBLE + """
exports_files(["nvcc"])
cc_library(name = "headers", hdrs = glob(["include/**"]), includes = ["include"])
filegroup(name = "runtime_library", srcs = [%r])
cc_library(name = "runtime", srcs = [":runtime_library"], deps = [":headers"])
""" % _link_library(ctx, facts["cuda_library"]))

def _gpus_impl(ctx):
    ctx.file("local.bzl", "LOCAL_GPUS = %r\n" % [gpu for gpu in _locate(ctx, "gpus")["gpus"].split(" ") if gpu])
    ctx.file("BUILD.bazel", "")

def _nccl_impl(ctx):
    facts = _locate(ctx, "nccl")
    for entry in ctx.path(facts["nccl_include"]).readdir():
        if entry.basename.startswith("nccl"):
            ctx.symlink(entry, "include/" + entry.basename)
    ctx.file("BUILD.bazel", _PREAMBLE + """
filegroup(name = "header_files", srcs = glob(["include/**"]))
cc_library(
    name = "headers",
    hdrs = [":header_files"],
    includes = ["include"],
    deps = ["@cuda//:headers"],
)
filegroup(name = "library", srcs = [%r])
cc_library(name = "nccl", srcs = [":library"] + %r, deps = [":headers"])
""" % (_link_library(ctx, facts["nccl_library"]), _link_libstdcxx(ctx, facts)))

def _nvrtc_impl(ctx):
    facts = _locate(ctx, "nvrtc")
    ctx.symlink(facts["nvrtc_header"], "include/nvrtc.h")
    library = ctx.path(facts["nvrtc_library"])

    # NVRTC opens its built-ins from the directory that it was loaded from.
    builtins = [f for f in library.dirname.readdir() if f.basename.startswith("libnvrtc-builtins.so.")]
    ctx.file("BUILD.bazel", _PREAMBLE + """
filegroup(name = "library", srcs = [%r])
filegroup(name = "builtins", srcs = %r)
cc_library(
    name = "nvrtc",
    srcs = [":library", ":builtins"],
    hdrs = ["include/nvrtc.h"],
    includes = ["include"],
)
""" % (_link_library(ctx, library), [_link_library(ctx, f) for f in builtins]))

def _gtest_impl(ctx):
    facts = _locate(ctx, "gtest")
    libraries = _link_libstdcxx(ctx, facts)
    linkopts = ["-pthread"]
    if facts["gtest_home"]:
        home = ctx.path(facts["gtest_home"])
        ctx.symlink(home.get_child("include", "gtest"), "include/gtest")
        for name in ["libgtest_main.so", "libgtest.so"]:
            libraries.append(_link_library(ctx, home.get_child("lib", name).realpath))
    else:
        linkopts = ["-lgtest_main", "-lgtest"] + linkopts
    ctx.file("BUILD.bazel", _PREAMBLE + """
LIBRARIES = %r
filegroup(name = "libraries", srcs = LIBRARIES)
cc_library(
    name = "main",
    testonly = True,
    srcs = LIBRARIES,
    hdrs = glob(["include/**"], allow_empty = True),
    includes = ["include"],
    linkopts = %r,
)
""" % (libraries, linkopts))

def _json_impl(ctx):
    ctx.symlink(_locate(ctx, "json")["json_headers"], "include/nlohmann")
    ctx.file("BUILD.bazel", _PREAMBLE + """
cc_library(name = "json", hdrs = glob(["include/**"]), includes = ["include"])
""")

def _programs_impl(ctx):
    facts = _locate(ctx, ctx.attr.component)
    for name in ctx.attr.programs:
        _wrap_program(ctx, name, [facts[name]])
    ctx.file("BUILD.bazel", "exports_files(%r)\n" % ctx.attr.programs)

def _bazel_impl(ctx):
    facts = _locate(ctx, "bazel")
    command = [facts["bazel"]]
    if "java_home" in facts:
        command += ["--server_javabase=" + facts["java_home"], "--output_user_root=" + facts["output_user_root"]]
    _wrap_program(ctx, "bazel", command)
    ctx.file("BUILD.bazel", 'exports_files(["bazel"])\n')

_bazel = repository_rule(implementation = _bazel_impl, environ = _ENVIRON, configure = True)
_cuda = repository_rule(implementation = _cuda_impl, environ = _ENVIRON, configure = True)

# `local` has each new Bazel server look again: machines with different GPUs may share a build directory.
_gpus = repository_rule(implementation = _gpus_impl, environ = _ENVIRON, local = True)
_nccl = repository_rule(implementation = _nccl_impl, environ = _ENVIRON, configure = True)
_nvrtc = repository_rule(implementation = _nvrtc_impl, environ = _ENVIRON, configure = True)
_gtest = repository_rule(implementation = _gtest_impl, environ = _ENVIRON, configure = True)
_json = repository_rule(implementation = _json_impl, environ = _ENVIRON, configure = True)
_programs = repository_rule(
    implementation = _programs_impl,
    attrs = {"component": attr.string(), "programs": attr.string_list()},
    environ = _ENVIRON,
    configure = True,
)

# buildifier: disable=unnamed-macro
def toolchain_repositories():
    """Defines @cuda, @gpus, @nccl, @nvrtc, @gtest, @json, and a repository for each program that tests run."""
    _cuda(name = "cuda")
    _gpus(name = "gpus")
    _nccl(name = "nccl")
    _nvrtc(name = "nvrtc")
    _gtest(name = "gtest")
    _json(name = "json")
    _bazel(name = "bazel")
    for name in ["cmake", "git", "make", "spin"]:
        _programs(name = name, component = name, programs = [name])
    _programs(name = "python", component = "python", programs = ["python"])
    _programs(name = "matplotlib", component = "matplotlib", programs = ["python"])
    _programs(name = "clang", component = "clang", programs = ["clang"])
    _programs(name = "compiler", component = "compiler", programs = ["cc"])
    _programs(name = "disassembler", component = "disassembler", programs = ["cuobjdump", "nvdisasm"])
    _programs(name = "mpirun", component = "mpirun", programs = ["mpirun"])
