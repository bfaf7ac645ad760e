"""Gives a rule the programs that --config=release builds, without that flag.

A transition would also compile every C and C++ file again. This links their objects a second time,
with the kernels' release objects.
"""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":nvcc.bzl", "ReleaseObjectsInfo")

_KernelsInfo = provider("Release objects, and the libraries that they replace.", fields = ["objects", "libraries"])
_FilesInfo = provider("A target's files, with each program linked again.", fields = ["files"])

def _files(targets):
    return depset(transitive = [t[_FilesInfo].files if _FilesInfo in t else t.files for t in targets])

def _link(ctx, objects, replaced):
    toolchain = find_cpp_toolchain(ctx)
    deps = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.rule.attr.deps])
    inputs = [i for i in deps.linking_context.linker_inputs.to_list() if i.owner not in replaced]
    shared = ctx.rule.attr.linkshared
    linked = cc_common.link(
        actions = ctx.actions,
        name = "_release/" + (ctx.label.name.removeprefix("lib").removesuffix(".so") if shared else ctx.label.name),
        cc_toolchain = toolchain,
        feature_configuration = cc_common.configure_features(
            ctx = ctx,
            cc_toolchain = toolchain,
            requested_features = ctx.features,
            unsupported_features = ctx.disabled_features,
        ),
        compilation_outputs = cc_common.create_compilation_outputs(objects = objects, pic_objects = objects),
        linking_contexts = [cc_common.create_linking_context(linker_inputs = depset(inputs, order = "topological"))],
        user_link_flags = ctx.rule.attr.linkopts,
        output_type = "dynamic_library" if shared else "executable",
    )
    if not shared:
        return linked.executable
    return linked.library_to_link.resolved_symlink_dynamic_library or linked.library_to_link.dynamic_library

def _release_impl(target, ctx):
    if ctx.rule.kind == "filegroup":
        return [_FilesInfo(files = _files(ctx.rule.attr.srcs))]
    if ctx.rule.kind not in ("cc_binary", "cc_library"):
        return []

    is_program = ctx.rule.kind == "cc_binary"
    kernels = [o for src in ctx.rule.attr.srcs if ReleaseObjectsInfo in src for o in src[ReleaseObjectsInfo].objects]
    compiled = target[OutputGroupInfo].compilation_outputs.to_list() if kernels or is_program else []
    host_code = [o for o in compiled if o not in ctx.rule.files.srcs]
    deps = [dep[_KernelsInfo] for dep in ctx.rule.attr.deps if _KernelsInfo in dep]
    objects = depset(kernels + host_code, transitive = [dep.objects for dep in deps])
    libraries = depset([ctx.label] if kernels else [], transitive = [dep.libraries for dep in deps])
    if is_program:
        return [_FilesInfo(files = depset([_link(ctx, objects, libraries.to_list())]))]
    return [_KernelsInfo(objects = objects, libraries = libraries)]

_release = aspect(
    implementation = _release_impl,
    attr_aspects = ["deps", "srcs"],
    attrs = {"_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain")},
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)

def _release_files_impl(ctx):
    return [DefaultInfo(files = _files(ctx.attr.srcs))]

_release_files = rule(
    implementation = _release_files_impl,
    attrs = {"srcs": attr.label_list(allow_files = True, aspects = [_release])},
)

def release_files(name, srcs, **kwargs):
    """A filegroup whose programs, also those in filegroups, have release kernels. //... leaves it out."""
    _release_files(name = name, srcs = srcs, tags = ["manual"], **kwargs)
