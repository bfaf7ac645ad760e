"""The rules for what a header may include and use, read from the text of the kit."""

import os
import re
import unittest
from collections import Counter
from pathlib import Path

KIT = Path("include/sluice")
TEXT = {str(path.relative_to(KIT)): path.read_text() for path in KIT.rglob("*.h")}

# A folder may include itself, what its row names, and what those may include.
LAYERS = {
    "base": ["version.h"],
    "ptx": ["base"],
    "pack": ["ptx"],
    "window.h": ["pack"],
    "fuse": ["pack"],
    "channel": ["pack"],
    "collectives": ["channel", "fuse", "window.h"],
    "router": ["channel"],
    "moe": ["channel", "fuse", "window.h"],
    "net": ["moe", "router"],
    "host": ["base"],
    "nccl": ["host", "net"],
    "version.h": [],
}
PLAIN_DATA = re.compile(r".*types\.h|channel/(tile_)?layout\.h")  # host/ may include these too
DOCUMENTED = "sluice window shards host moe_host net_types nccl moe_nccl net_nccl net version"
FORWARDERS = "types filter policy moe_types"


def code_of(text):
    return re.sub(r'/\*.*?\*/|"(?:\\.|[^"\\])*"', " ", text, flags=re.S)


def below(layer):
    return {layer}.union(*map(below, LAYERS[layer]))


def forbidden_includes(header, text):
    layer = header.split("/")[0]
    names = re.findall(r'^#include (?:"|<(?=sluice/))([^">]+)', text, re.M)
    paths = [os.path.normpath(Path(header).parent / name) for name in names]
    return [
        path
        for path in paths
        if path not in TEXT
        or not (
            path.split("/")[0] in below(layer)
            or ("host" in below(layer) and PLAIN_DATA.fullmatch(path))
        )
    ]


def overloads(texts):
    """The functions that are defined more than once."""
    definition = re.compile(r"^(?=\w)[^;{}=\n]*?\b(sl_\w+)\s*\([^;{}]*\)\s*\{", re.M)
    counts = Counter(name for text in texts for name in definition.findall(code_of(text)))
    return sorted(name for name, count in counts.items() if count > 1)


def internal_names(text):
    return set(re.findall(r"\b(?:sl_impl_\w+|sl_ptx_\w+|SL_IMPL_\w+|impl)\b", code_of(text)))


class Layers(unittest.TestCase):
    def test_the_top_level_holds_only_documented_headers_and_forwarders(self):
        expected = {f"{name}.h" for name in f"{DOCUMENTED} {FORWARDERS}".split()}
        self.assertEqual({header for header in TEXT if "/" not in header}, expected)

    def test_a_folder_includes_only_the_layers_below_it(self):
        for header, text in TEXT.items():
            if "/" in header or header in LAYERS:
                with self.subTest(header):
                    self.assertEqual(forbidden_includes(header, text), [])

    def test_only_ptx_has_assembly(self):
        found = {h for h, text in TEXT.items() if re.search(r"(?i)\b\w*asm_*\b", code_of(text))}
        self.assertEqual({header.split("/")[0] for header in found}, {"ptx"})

    def test_only_net_and_nccl_see_nccl(self):
        found = {h for h, text in TEXT.items() if re.search(r"\bnccl[A-Z]|<nccl", code_of(text))}
        self.assertEqual({header.split("/")[0] for header in found}, {"net", "nccl"})

    def test_the_check_sees_an_include_from_above_or_beside(self):
        for header, name, path in [
            ("pack/mask.h", '"../channel/round.h"', "channel/round.h"),
            ("router/route.h", '"../collectives/reduce.h"', "collectives/reduce.h"),
            ("host/check.h", '"../channel/fault.h"', "channel/fault.h"),
            ("moe/send.h", '"../sluice.h"', "sluice.h"),
            ("moe/send.h", "<sluice/host.h>", "moe/sluice/host.h"),
        ]:
            self.assertEqual(forbidden_includes(header, f"#include {name}\n"), [path])


class PlainC(unittest.TestCase):
    """The headers that need NCCL's C++ cannot be compiled as C11, as the others are."""

    def test_no_function_is_overloaded(self):
        self.assertEqual(overloads(TEXT.values()), [])

    def test_the_check_sees_an_overload_of_a_network_function(self):
        twin = "SL_IMPL_HOST sl_status sl_hop_wait(int a,\n    int b) {\n  return SL_OK;\n}\n"
        self.assertEqual(overloads([*TEXT.values(), twin]), ["sl_hop_wait"])

    def test_no_header_has_a_construct_of_cpp_alone(self):
        for header, text in TEXT.items():
            words = r"\b(template|class|namespace|operator|auto)\b"
            self.assertNotRegex(code_of(text), words, header)


class Collectives(unittest.TestCase):
    def test_are_written_on_public_calls(self):
        other_algorithms = {"sl_impl_atomic_sum", "sl_impl_nvls_sum"}
        self.assertEqual(internal_names(TEXT["collectives/reduce.h"]), other_algorithms)
        self.assertEqual(internal_names(TEXT["collectives/transfer.h"]), set())
        self.assertEqual(internal_names(TEXT["collectives/split_phase.h"]), set())
