"""Programs written against the release pass the compilers' front ends with today's headers.

compatibility_run_test.py also generates their code and runs them.
"""

import re

from release import NVCC, ReleaseTest

# The device pass parses and checks host code too.
FRONT_END = [*NVCC, "-ptx", "-fdevice-syntax-only"]

ENUM = re.compile(r"typedef enum \w* ?\{(.*?)\} (\w+);", re.DOTALL)
STRUCT = re.compile(r"^typedef struct \w* ?\{(.*?)^\} (\w+);", re.DOTALL | re.MULTILINE)
FUNCTION = re.compile(
    r"^(SL_DEVICE|SL_IMPL_HOST|SL_IMPL_ANYWHERE) ([\w *]+?)\b(sl_\w+)\((.*?)\) \{",
    re.DOTALL | re.MULTILINE,
)
SPACES = {
    "SL_DEVICE": "__device__",
    "SL_IMPL_HOST": "__host__",
    "SL_IMPL_ANYWHERE": "__host__ __device__",
}


def declared_names(declarations):
    """The names in `int a, *b[2]` or in a parameter list."""
    names = re.findall(r"(\w+)(?:\[[^]]*\])*\s*(?:[,;]|$)", declarations)
    return [name for name in names if name != "void"]


def uses(headers, words):
    """Yields each name of the old headers, and code that uses it as they declared it."""
    for body, name in ENUM.findall(headers):
        yield name, f"typedef {name} use_{name};"
        value = -1
        for member, given in re.findall(r"(\w+)(?: = (\w+))?", body):
            value = int(given, 0) if given else value + 1
            yield member, f'static_assert({member} == {value}, "{member} was {value}");'
    for body, name in STRUCT.findall(headers):
        members = declared_names(re.sub(r"struct \{.*\} impl;", "", body, flags=re.DOTALL))
        for member in words.intersection(members) - {"impl"}:
            yield name, f"typedef decltype({name}::{member}) member_{name}_{member};"
    for name in re.findall(
        r"^typedef [^{;]*?(\w+);|^(?:typedef.*)?\} (\w+);", headers, re.MULTILINE
    ):
        name = "".join(name)
        yield name, f"typedef {name} use_{name};"
    for space, result, name, parameters in FUNCTION.findall(headers):
        call = f"{name}({', '.join(declared_names(parameters))})"
        yield name, f"{SPACES[space]} {result} use_{name}({parameters}) {{ return {call}; }}"
    for name, value in re.findall(r"^#define (\w+)(.*)", headers, re.MULTILINE):
        yield name, f"#ifndef {name}\n#error {name} is gone\n#endif"
        if re.fullmatch(r" \(?-?\d[\dU <]*\)? *", value) and "VERSION" not in name:
            yield name, f'static_assert({name} == ({value}), "{name} was{value}");'


class Compatibility(ReleaseTest):
    def test_its_c_files_compile(self):
        self.compile_c("-fsyntax-only")

    def test_its_cuda_files_compile(self):
        for source in self.sources("samples/**/*.cu"):
            with self.subTest(source.name):
                self.succeed(*FRONT_END, source)

    def test_every_name_in_its_reference_keeps_its_declaration_and_its_value(self):
        reference = (self.project / "docs/reference.md").read_text(encoding="utf-8")
        words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", reference))))
        names = set(re.findall(r"(?i)\bsl_(?!impl_|ptx_)\w+", reference))
        names.remove("SL_DEBUG")  # the user's to define
        self.assertGreater(len(names), 200)

        headers = "".join(path.read_text() for path in sorted(self.old_headers.rglob("*.h")))
        headers = re.sub(r"/\*.*?\*/", "", headers, flags=re.DOTALL)
        used = [(name, code) for name, code in uses(headers, words) if name in names]
        self.assertEqual(names - {name for name, _ in used}, set())

        includes = sorted(set(re.findall(r"<sluice/\w+\.h>", reference)))
        lines = [f"#include {header}" for header in includes] + [code for _, code in used]
        (self.project / "names.cu").write_text("\n".join(lines) + "\n")
        self.succeed(*FRONT_END, "names.cu")
