"""The targets of a program that has a folder of its own. //samples links its main.cu."""

load("@rules_cc//cc:defs.bzl", "cc_library")

_PUBLIC = ["//visibility:public"]

def program_folder(name, deps, exclude = []):
    """Defines the program's host code, `:reference`, which tests also use, and `:sources`.

    Args:
      name: the library of the folder's C files.
      deps: the libraries that they use.
      exclude: patterns of the files that other targets have.
    """
    native.exports_files(["main.cu"])
    native.filegroup(name = "sources", srcs = native.glob(["*.c", "*.cu", "*.h"]), visibility = _PUBLIC)
    cc_library(
        name = "reference",
        srcs = ["reference.c"],
        hdrs = ["reference.h"],
        linkopts = ["-lm"],
        deps = ["//samples/cli/lib:convert", "@cuda//:headers"],
        visibility = _PUBLIC,
    )
    cc_library(
        name = name,
        srcs = native.glob(["*.c"], exclude = exclude + ["reference.c"]),
        hdrs = native.glob(["*.h"], exclude = exclude + ["reference.h"]),
        deps = [":reference"] + deps,
        visibility = _PUBLIC,
    )
