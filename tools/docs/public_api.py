"""Finds the public names in the text of the kit's headers."""

import re

NAME = re.compile(r"\b(?:sl|SL)_\w+")
_INTERNAL = re.compile(r"sl_(impl|ptx)_", re.IGNORECASE)
_GUARD = re.compile(r"^#ifndef (\w+_H)\n#define \1$", re.MULTILINE)
_COMMENT_OR_STRING = re.compile(r'/\*.*?\*/|//[^\n]*|"(?:[^"\\\n]|\\.)*"', re.DOTALL)
_FUNCTION = re.compile(
    r"^(?:SL_DEVICE|SL_IMPL_HOST|SL_IMPL_ANYWHERE)\s([\w\s*]+?)\b(sl_\w+)\(([^)]*)\)", re.MULTILINE
)
_STRUCT = re.compile(r"^typedef struct (sl_\w+) \{(.*?)\} \1;", re.MULTILINE | re.DOTALL)


def code_of(header: str) -> str:
    return _GUARD.sub("", _COMMENT_OR_STRING.sub(" ", header))


def names(code: str) -> set[str]:
    """Functions, types, enumerators and macros."""
    return {name for name in NAME.findall(code) if not _INTERNAL.match(name)}


def signatures(code: str) -> dict[str, str]:
    """For each function, its result, its name and the names of its parameters."""
    found = {}
    for result, name, parameters in _FUNCTION.findall(code):
        if _INTERNAL.match(name):
            continue
        result = " ".join(result.split())
        declared = [] if parameters == "void" else map(_declared, parameters.split(","))
        found[name] = f"{result}{'' if result.endswith('*') else ' '}{name}({', '.join(declared)})"
    return found


def members(code: str) -> dict[str, set[str]]:
    """For each struct, its members but `impl`."""
    found = {}
    for name, body in _STRUCT.findall(code):
        if not _INTERNAL.match(name):
            declarators = re.split(r"[;,]", re.sub(r"\{.*\}", "", body, flags=re.DOTALL))[:-1]
            found[name] = set(map(_declared, declarators)) - {"impl"}
    return found


def _declared(declarator: str) -> str:
    return str(re.findall(r"\w+", re.sub(r"\[.*?\]", "", declarator))[-1])
