#!/usr/bin/env python3
"""Rewrites docs/reference.md from the declarations and comments in include/sluice."""

import re
import sys
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from public_api import Header, Member, parse

PAGE = "docs/reference.md"

# The page's sections, and the folders or top-level headers that each covers.
SECTIONS = {
    "Basic types": ["base", "version.h"],
    "Host": ["host"],
    "Set-up over NCCL": ["nccl"],
    "Packs and masks": ["pack"],
    "Rounds and tiles": ["channel"],
    "Collectives": ["collectives"],
    "Router": ["router"],
    "Windows": ["window.h"],
    "Gate, norm and FP8": ["fuse"],
    "Mixture of experts": ["moe"],
    "Across nodes": ["net"],
}

SIDES = {"device": "", "host": "*Host.*", "both": "*Host and device.*"}

OPENING = """\
# Reference

<!-- Written by tools/docs/write_reference.py. Edit the headers, then run it. -->

Every public name, by the file that declares it. A function has the first sentence of its comment
here, and its full contract in that file. Include only [the top-level headers](install.md#headers).

- A function is for device code unless it is marked *Host*. A host call that fails leaves nothing
  allocated, and `sl_last_error` names the cause.
- *Constant* names the arguments to pass as compile-time constants, which inlining folds away. A
  run-time value works too, and costs a branch.
- An `index` counts packs, and a `count` elements. See [the glossary](concepts.md#glossary).
- Pass handles to kernels by value. Keep rounds, tiles, calls and hops in local variables.
- Three macros are yours to define: `SL_DEBUG` for [further checks](troubleshooting.md#first-steps),
  `SL_PROFILE` to [time the waits](concepts.md#who-is-late), and `SL_PEER_POINTERS` for
  [a channel over your own memory](guides/kernels.md#a-channel-over-your-own-memory).
"""


class HeaderError(Exception):
    """A header cannot go into the reference as it is."""


def render(headers: dict[str, str]) -> str:
    """The page for these headers, by their paths below include/sluice."""
    section_of = {place: title for title, places in SECTIONS.items() for place in places}
    blocks: dict[str, list[str]] = {title: [] for title in SECTIONS}
    for path, text in sorted(headers.items()):
        header = parse(text)
        if not (header.definitions or header.types or header.functions):
            continue
        place = path.partition("/")[0]
        if place not in section_of:
            raise HeaderError(f"{path} has public names: add '{place}' to SECTIONS")
        blocks[section_of[place]] += _file(path, header)

    contents = ", ".join(f"[{title}](#{_anchor(title)})" for title in SECTIONS)
    sections = "".join(f"## {title}\n\n{''.join(lines)}" for title, lines in blocks.items())
    return f"{OPENING}\n{contents}\n\n{sections}".rstrip() + "\n"


def read_headers(root: Path) -> dict[str, str]:
    kit = root / "include/sluice"
    return {str(p.relative_to(kit)): p.read_text(encoding="utf-8") for p in kit.rglob("*.h")}


def _file(path: str, header: Header) -> Iterator[str]:
    yield f"### [{path}](../include/sluice/{path})\n\n"
    for definition in header.definitions:
        value = f" is `{definition.value}`" if definition.value else ""
        yield _item(f"`{definition.name}`{value}", definition.comment)
    for declared in header.types:
        yield _item(f"`{declared.kind} {declared.name}`", declared.comment)
        yield from _members(declared.members)
    for function in header.functions:
        if not function.comment:
            raise HeaderError(f"{path}: {function.name} needs a comment directly above it")
        notes = [_markdown(_first_sentence(function.comment)), SIDES[function.side]]
        if function.constant:
            notes.append(f"*Constant: {_markdown(function.constant)}.*")
        yield f"- `{function.signature}`<br>\n  {' '.join(filter(None, notes))}\n"
    yield "\n"


def _members(members: list[Member]) -> Iterator[str]:
    """Neighbours that have no comment share a line."""
    for commented, run in groupby(members, key=lambda member: bool(member.comment)):
        if commented:
            yield from ("  " + _item(f"`{member.declaration}`", member.comment) for member in run)
        else:
            yield "  " + _item(", ".join(f"`{member.declaration}`" for member in run), "")


def _item(subject: str, comment: str) -> str:
    return f"- {subject}: {_markdown(comment)}\n" if comment else f"- {subject}\n"


def _first_sentence(prose: str) -> str:
    return re.split(r"(?<=\.)\s", prose, maxsplit=1)[0]


def _markdown(prose: str) -> str:
    """Sets the kit's names as code, and escapes what Markdown would take for markup."""
    parts = re.split(r"(`[^`]*`|\b(?:sl|SL)_\w+)", prose)
    parts[0::2] = [re.sub(r"\*(?!\s)|(?<=\S)\*|<(?=\w)", r"\\\g<0>", part) for part in parts[0::2]]
    parts[1::2] = [f"`{part.strip('`')}`" for part in parts[1::2]]
    return "".join(parts)


def _anchor(title: str) -> str:
    return title.lower().replace(",", "").replace(" ", "-")


def main() -> None:
    root = Path(__file__).resolve().parents[2]
    try:
        (root / PAGE).write_text(render(read_headers(root)), encoding="utf-8")
    except HeaderError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
