"""The rule that runs nvcc."""

load("@cuda//:paths.bzl", "TOOLKIT_INCLUDE")
load("@gpus//:local.bzl", "LOCAL_GPUS")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

ReleaseObjectsInfo = provider("What --config=release compiles, in any build.", fields = ["objects"])

# The simulator reads the embedded PTX, so it is left uncompressed.
_FLAGS = [
    "-std=c++17",
    "-O2",
    "-lineinfo",
    "--no-compress",
    "--Werror=all-warnings",
    "--objdir-as-tempdir",  # in /tmp, names go by process id, which every sandbox has the same
    "-Xcompiler=-fPIC,-Wall,-Wextra,-Werror",
    "-Xcompiler=-Wno-missing-field-initializers",  # NCCL's own initializer macros, from 2.29 on
]

# By the major compute capability. Any other GPU compiles the PTX for compute_90.
_CODES = {"8": ["compute_80", "sm_80"], "9": ["sm_90"], "10": ["sm_100"]}

def _codes(ctx, release):
    """The simulator reads PTX, so tests skip ptxas. Programs also run on this machine's GPUs."""
    if ctx.attr.testonly:
        return ["compute_80", "sm_90"] if release else []
    return [code for gpu in (_CODES if release else ["9"] + LOCAL_GPUS) for code in _CODES.get(gpu, [])]

def _gencode_flags(codes):
    groups = {}
    for code in sorted({code: None for code in codes}):
        groups.setdefault("compute_80" if code.endswith("_80") else "compute_90", []).append(code)
    return ["-gencode=arch=%s,code=[%s]" % (arch, ",".join(group)) for arch, group in groups.items()]

def _include_flags(context):
    flags = ["-I."] + ["-I" + path for path in context.includes.to_list()]
    for path in context.system_includes.to_list():
        # Warnings stay on for this workspace's headers.
        flags += ["-isystem", path] if "external/" in path else ["-I" + path]
    for path in context.quote_includes.to_list():
        if path != "." and "external/" not in path:
            flags.append("-I" + path)

    # nvcc passes its own headers with -I, which would put a toolkit's nccl.h before @nccl's. Naming
    # the directory with -isystem as well moves it to the end.
    return flags + ["-isystem", TOOLKIT_INCLUDE]

def _compile(ctx, directory, gencode_flags, without = []):
    context = cc_common.merge_cc_infos(
        cc_infos = [dep[CcInfo] for dep in ctx.attr.deps],
    ).compilation_context
    sources = [f for f in ctx.files.srcs if f.extension == "cu"]
    headers = [f for f in ctx.files.srcs if f.extension != "cu"]
    flags = [flag for flag in _FLAGS if flag not in without]
    flags += _include_flags(context) + ["-D" + d for d in context.defines.to_list()]
    flags += gencode_flags
    objects = []
    for source in sources:
        out = ctx.actions.declare_file("%s/%s/%s.pic.o" % (directory, ctx.label.name, source.short_path))
        ctx.actions.run(
            executable = ctx.file._nvcc,
            arguments = flags + ctx.attr.copts + ["-c", source.path, "-o", out.path],
            inputs = depset([source] + headers, transitive = [context.headers]),
            outputs = [out],
            mnemonic = "Nvcc",
            progress_message = "Compiling %s with nvcc" % source.short_path,
            use_default_shell_env = True,
        )
        objects.append(out)
    return objects

def _nvcc_objects_impl(ctx):
    always = ["compute_90"] + ctx.attr.also_for
    flags = _gencode_flags(always + _codes(ctx, release = False))
    release_flags = _gencode_flags(always + _codes(ctx, release = True))

    # Bazel runs only the actions whose outputs are asked for.
    objects = _compile(ctx, "_objs", flags)
    release = objects
    if flags != release_flags:
        # -lineinfo copies the PTX into each cubin, which would take the GPU bundle over its limit.
        release = _compile(ctx, "_release_objs", release_flags, without = ["-lineinfo"])
    return [
        DefaultInfo(files = depset(release if ctx.var.get("release") else objects)),
        ReleaseObjectsInfo(objects = release),
    ]

nvcc_objects = rule(
    doc = "Compiles each .cu file of srcs to an object file; the other files are headers.",
    implementation = _nvcc_objects_impl,
    attrs = {
        "also_for": attr.string_list(doc = "Code that a test needs, such as compute_80 or sm_90."),
        "copts": attr.string_list(),
        "deps": attr.label_list(providers = [CcInfo]),
        "srcs": attr.label_list(allow_files = True),
        "_nvcc": attr.label(default = "@cuda//:nvcc", allow_single_file = True),
    },
)
