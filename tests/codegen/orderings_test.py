"""Pins the kit's fences, acquires and scopes in the PTX of the drivers in $DRIVERS.

The simulator cannot see them all: it shows fewer orderings than PTX allows, and there one fence
often stands in for another.
"""

import os
import re
import unittest
from functools import cache
from pathlib import Path
from typing import NamedTuple

KIT = Path("include/sluice")

GPU = "fence.acq_rel.gpu"
SYNC, ANY = "barrier.sync", "barrier.red.or.pred"
RELEASE = ["fence.proxy.alias", "fence.acq_rel.sys"]

# Each function that calls a fence or an acquire: those and its barriers, in the source's order.
PINS = {
    "sm_90": {
        "sl_next": [GPU],
        "sl_impl_advance": [GPU],
        "sl_impl_send_all": [GPU],
        "sl_impl_refresh_flags": [GPU],
        "sl_tile_next": [GPU, SYNC],
        "sl_signal": RELEASE,
        "sl_wait": ["fence.acquire.sys"],
        "sl_impl_grid_barrier": [GPU, SYNC, GPU],
        "sl_impl_await_blocks": [GPU],
        "sl_impl_last_in_grid": [ANY, GPU, GPU],
        "sl_share_telemetry": [GPU],
        "sl_impl_share_with_nodes": [GPU, ANY, GPU],
        "sl_all_reduce_norm_with": [GPU],
        "sl_impl_open_gather": [GPU, SYNC],
        "sl_impl_quantize_pack": [GPU],
        "sl_impl_take_line": ["ld.acquire.sys.global.u32", "bar.warp.sync"],
    },
    "sm_80": {"sl_signal": RELEASE, "sl_wait": ["fence.acq_rel.sys"]},
}

FUNCTION = re.compile(r"^SL_\w+ [^(\n]*?(\w+)\(", re.MULTILINE)
INLINED_ASM = re.compile(
    r"\.loc\s+(\d+) (\d+) .*inlined_at (\d+) (\d+) \d+\n(?:(?!\s*\.loc\s).*\n)*"
)
OPCODE = re.compile(r"(?<![\w.])(?:fence|bar|barrier|ld|st|red|atom|multimem)\.[\w.:]+")
ORDERED_NAME = re.compile(r"_(relaxed|acquire|release)_(sys|gpu)")


class Instruction(NamedTuple):
    opcode: str
    wrapper: str  # the function that has its asm
    caller: str  # of the wrapper
    line: int  # of that call


@cache
def function_at(header, line):
    return FUNCTION.findall("\n".join((KIT / header).read_text().split("\n")[:line]))[-1]


def inline_accesses(ptx):
    """The accesses, fences and barriers that the kit has from its ptx folder."""
    files = re.findall(r'\.file\s+(\d+) ".*include/sluice/(.*?)"', ptx)
    headers = {number: os.path.normpath(path) for number, path in files}
    for run in INLINED_ASM.finditer(ptx):
        header, calling_header, line = headers.get(run[1], ""), headers.get(run[3]), int(run[4])
        if not header.startswith("ptx/"):
            continue
        for asm in re.findall(r"// begin inline asm(.*?)// end inline asm", run[0], re.DOTALL):
            for opcode in OPCODE.findall(asm):
                wrapper = function_at(header, int(run[2]))
                caller = function_at(calling_header, line) if calling_header else "driver"
                yield Instruction(opcode, wrapper, caller, line)


@cache
def instructions(arch):
    """Those of all drivers, once each."""
    paths = sorted(Path(os.environ["DRIVERS"]).glob(f"*.{arch}.ptx"))
    return list(dict.fromkeys(i for path in paths for i in inline_accesses(path.read_text())))


def orders(opcode):
    return re.search(r"^fence|\.(acquire|release|acq_rel)", opcode)


class Fences(unittest.TestCase):
    maxDiff = None

    def test_each_function_has_its_own(self):
        for arch, pins in PINS.items():
            found = {i.caller: [] for i in instructions(arch) if orders(i.opcode)}
            for i in sorted(instructions(arch), key=lambda i: i.line):
                if i.caller in found and (orders(i.opcode) or i.opcode.startswith("bar")):
                    found[i.caller].append(i.opcode)
            self.assertEqual(found, pins, arch)

    def test_every_function_that_has_one_is_pinned(self):
        callers = {
            function_at(str(path.relative_to(KIT)), number)
            for path in KIT.rglob("*.h")
            for number, line in enumerate(path.read_text().split("\n"), 1)
            if re.match(r"\s.*\bsl_ptx_\w*(fence|acquire|release)\w*\(", line)
        }
        self.assertEqual(callers, set(PINS["sm_90"]))


class Scopes(unittest.TestCase):
    def test_an_access_has_the_order_and_scope_in_its_wrappers_name(self):
        for i in (i for arch in PINS for i in instructions(arch)):
            if (name := ORDERED_NAME.search(i.wrapper)) and "fence" not in i.wrapper:
                self.assertIn(f".{name[1]}.{name[2]}.", i.opcode, i.wrapper)

    def test_every_such_wrapper_is_in_a_driver(self):
        names = {n for path in KIT.glob("ptx/*.h") for n in FUNCTION.findall(path.read_text())}
        self.assertEqual(
            set(filter(ORDERED_NAME.search, names)),
            {i.wrapper for i in instructions("sm_90") if ORDERED_NAME.search(i.wrapper)},
        )
