"""Reads the public declarations of a header, with their comments."""

import re
from dataclasses import dataclass

NAME = re.compile(r"\b(?:sl|SL)_\w+")
_INTERNAL = re.compile(r"sl_(impl|ptx)_", re.IGNORECASE)
_GUARD = re.compile(r"^#ifndef (\w+_H)\n#define \1$", re.MULTILINE)
_COMMENT = r"/\*(?:(?!\*/).)*\*/"
_COMMENT_OR_STRING = re.compile(rf'{_COMMENT}|//[^\n]*|"(?:[^"\\\n]|\\.)*"', re.DOTALL)
_DECLARATION = re.compile(
    rf"""^(?:(?P<above>{_COMMENT})\n)?(?:
      (?P<qualifier>SL_\w+)\s(?P<result>[\w\s*]+?)\b(?P<function>sl_\w+)\((?P<parameters>[^)]*)\)
    | typedef\ (?P<kind>struct|enum)\ (?P<type>sl_\w+)\ \{{(?P<body>.*?)\}}\ (?P=type);
    | typedef\ (?P<scalar>[\w\ ]+)\ (?P<alias>sl_\w+);
    | \#define\ (?P<macro>SL_\w+)(?P<arguments>\([^)]*\))?(?P<value>(?:[^\n/\\]|/(?!\*)|\\.)*)
    )(?:[ ]*(?P<beside>{_COMMENT}))?""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)
_MEMBER = r"\s*(?P<above>(?:{0}\s*)*)(?P<code>[^{1}/]+)(?:{1}|\Z|(?=/\*))[ ]*(?P<beside>{0})?"
_CONSTANT = re.compile(r"\s*Constant: (.*?)\.(?:\s|\Z)")


@dataclass(frozen=True)
class Function:
    name: str
    signature: str
    side: str  # "device", "host" or "both"
    comment: str
    constant: str  # the arguments that should be compile-time constants


@dataclass(frozen=True)
class Member:
    """A struct's member or an enum's value."""

    declaration: str
    comment: str


@dataclass(frozen=True)
class Type:
    name: str
    kind: str  # "struct" or "enum"
    comment: str
    members: list[Member]


@dataclass(frozen=True)
class Definition:
    """A macro or a scalar typedef. It has no value if that depends on the compiler."""

    name: str
    value: str
    comment: str


@dataclass(frozen=True)
class Header:
    comment: str
    definitions: list[Definition]
    types: list[Type]
    functions: list[Function]


def code_of(header: str) -> str:
    return _GUARD.sub("", _COMMENT_OR_STRING.sub(" ", header))


def names(code: str) -> set[str]:
    """Every public function, type, enumerator and macro that the code declares or uses."""
    return {name for name in NAME.findall(code) if not _INTERNAL.match(name)}


def parse(text: str) -> Header:
    opening = re.match(_COMMENT, text, re.DOTALL)
    overview = _prose(opening[0] if opening else "")
    definitions: dict[str, Definition] = {}
    types, functions = [], []
    for found in _DECLARATION.finditer(_GUARD.sub("", text)):
        name = found["function"] or found["type"] or found["alias"] or found["macro"]
        if _INTERNAL.match(name):
            continue
        comment = _comments(found)
        if found["function"]:
            functions.append(_function(found, comment, overview))
        elif found["type"]:
            types.append(Type(name, found["kind"], comment, _members(found["kind"], found["body"])))
        elif name in definitions:
            definitions[name] = Definition(name, "", definitions[name].comment or comment)
        else:
            value = _one_line((found["scalar"] or found["value"]).replace("\\\n", " "))
            definitions[name] = Definition(name + (found["arguments"] or ""), value, comment)
    return Header(overview, list(definitions.values()), types, functions)


def _function(found: re.Match[str], comment: str, overview: str) -> Function:
    name, parameters = found["function"], _one_line(found["parameters"])
    result = _one_line(found["result"])
    signature = f"{result}{'' if result.endswith('*') else ' '}{name}({parameters})"
    side = {"SL_DEVICE": "device", "SL_IMPL_HOST": "host"}.get(found["qualifier"], "both")
    if own := _CONSTANT.search(comment):
        return Function(name, signature, side, _CONSTANT.sub(" ", comment).strip(), own[1])
    shared = _CONSTANT.search(overview)  # which holds for each function that has the parameter
    words = re.findall(r"\w+", parameters)
    constant = [word for word in shared[1].split(", ") if word in words] if shared else []
    return Function(name, signature, side, comment, ", ".join(constant))


def _members(kind: str, body: str) -> list[Member]:
    body = re.sub(r"struct \{.*\}|SL_IMPL_ALIGNED\(\w+\)", "", body, flags=re.DOTALL)
    pattern = _MEMBER.format(_COMMENT, ";" if kind == "struct" else ",")
    members = [
        Member(_one_line(found["code"]), _comments(found))
        for found in re.finditer(pattern, body.rstrip(), re.DOTALL)
    ]
    return [member for member in members if not re.search(r"\bimpl\b", member.declaration)]


def _comments(found: re.Match[str]) -> str:
    """Where there are both, the comment above heads a group, and the one beside is the name's."""
    return _prose(found["beside"] or found["above"] or "")


def _prose(comment: str) -> str:
    """The comment on one line, without its indented examples."""
    comment = re.sub(r"^ \*   .*$", "", comment, flags=re.MULTILINE)
    return _one_line(re.sub(r"/\*|\*/|^ *\*(?= |$)", " ", comment, flags=re.MULTILINE))


def _one_line(text: str) -> str:
    return " ".join(text.split())
