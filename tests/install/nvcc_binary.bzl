"""The least of a user's CUDA rule: it learns of the kit only what //:sluice provides."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

def _cuda_binary_impl(ctx):
    out = ctx.actions.declare_file(ctx.label.name)
    contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.deps]
    arguments = ctx.actions.args().add("-arch=sm_90").add("-o", out)
    arguments.add_all([src for src in ctx.files.srcs if src.extension == "cu"])
    for context in contexts:
        arguments.add_all(context.includes, before_each = "-I")
        arguments.add_all(context.system_includes, before_each = "-isystem")
    ctx.actions.run(
        executable = "nvcc",
        arguments = [arguments] + ctx.attr.linkopts,
        inputs = depset(ctx.files.srcs, transitive = [context.headers for context in contexts]),
        outputs = [out],
        use_default_shell_env = True,
    )
    return [DefaultInfo(executable = out)]

cuda_binary = rule(
    implementation = _cuda_binary_impl,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "linkopts": attr.string_list(),
        "srcs": attr.label_list(allow_files = True),
    },
    executable = True,
)
