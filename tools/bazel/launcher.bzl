"""A rule for executables that run a script on other targets' files."""

_TEMPLATE = """\
#!/usr/bin/env bash
files=$0.runfiles
[[ -d $files ]] || files=$RUNFILES_DIR
files=$(cd "$files/{workspace}" && pwd) || exit
exec {command} "$@"
"""

def _launcher_impl(ctx):
    paths = []
    runfiles = ctx.runfiles(ctx.files.command)
    for target in ctx.attr.command:
        info = target[DefaultInfo]
        paths.append((info.files_to_run.executable or info.files.to_list()[0]).short_path)
        runfiles = runfiles.merge(info.default_runfiles)
    out = ctx.actions.declare_file(ctx.label.name)
    command = " ".join(['"$files/%s"' % path for path in paths] + ctx.attr.flags)
    script = _TEMPLATE.format(workspace = ctx.workspace_name, command = command)
    ctx.actions.write(out, script, is_executable = True)
    return [DefaultInfo(executable = out, runfiles = runfiles)]

launcher = rule(
    doc = "Runs the absolute paths of `command`, followed by `flags` and the caller's arguments.",
    implementation = _launcher_impl,
    attrs = {
        "command": attr.label_list(allow_files = True),
        "flags": attr.string_list(),
    },
    executable = True,
)
