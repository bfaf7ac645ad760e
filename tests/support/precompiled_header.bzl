"""A rule that has GCC parse headers once, for all the files that start with `-include` of them."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

def _precompiled_header_impl(ctx):
    header = ctx.actions.declare_file(ctx.label.name + ".h")
    ctx.actions.write(header, "".join(["#include <%s>\n" % name for name in ctx.attr.headers]))
    parsed = ctx.actions.declare_file(header.basename + ".gch")

    toolchain = find_cpp_toolchain(ctx)
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    deps = [dep[CcInfo] for dep in ctx.attr.deps]
    context = cc_common.merge_cc_infos(cc_infos = deps).compilation_context
    variables = cc_common.create_compile_variables(
        cc_toolchain = toolchain,
        feature_configuration = features,
        source_file = header.path,
        output_file = parsed.path,
        user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts + ctx.attr.copts,
        system_include_directories = context.system_includes,
        use_pic = True,
    )
    action = {"action_name": "c++-compile", "feature_configuration": features}
    ctx.actions.run(
        executable = cc_common.get_tool_for_action(**action),
        arguments = ["-xc++-header"] + cc_common.get_memory_inefficient_command_line(variables = variables, **action),
        inputs = depset([header], transitive = [context.headers, toolchain.all_files]),
        outputs = [parsed],
        mnemonic = "Precompile",
        use_default_shell_env = True,
    )
    own = CcInfo(compilation_context = cc_common.create_compilation_context(
        headers = depset([header, parsed]),
        quote_includes = depset([ctx.bin_dir.path]),
    ))
    return [cc_common.merge_cc_infos(cc_infos = [own] + deps)]

precompiled_header = rule(
    doc = "Makes `<name>.h`. A file compiled with other copts parses it as any other header.",
    implementation = _precompiled_header_impl,
    attrs = {
        "copts": attr.string_list(),
        "deps": attr.label_list(providers = [CcInfo]),
        "headers": attr.string_list(doc = "As they stand between angle brackets."),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)
