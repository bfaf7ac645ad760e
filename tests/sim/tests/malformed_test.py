"""Malformed PTX is answered with an error, or runs: it never brings the simulator down.

Each case replaces the PTX inside a copy of a program.
"""

import os
import random
import re
import resource
import tempfile
import unittest
from pathlib import Path

from simulator import STOPPED, sim

BINARY = Path(os.environ["PROGRAM"]).read_bytes()
PLACE = re.search(rb"\.version [\d.]+\s+\.target sm_90[^\0]*", BINARY)
PTX = PLACE.group().decode()
TOKEN = re.compile(r"%?\w+|\S")
PARAMETERS = ".param .u64 out, .param .u32 scale"
EXTREMES = ("0", "-1", "3", "65", "4294967296", "18446744073709551615", "9" * 30)


def run(text):
    room = PLACE.end() - PLACE.start()
    patch = text.encode("latin-1")[:room].ljust(room, b"\0")
    with tempfile.TemporaryDirectory(dir=os.environ.get("TEST_TMPDIR")) as directory:
        program = Path(directory, "specimen")
        program.write_bytes(BINARY[: PLACE.start()] + patch + BINARY[PLACE.end() :])
        program.chmod(0o755)
        return sim(str(program))


def kernel(body, before="", parameters=PARAMETERS):
    registers = ".reg .b32 %r<4>; .reg .b64 %rd<4>; .reg .pred %p;"
    return f".version 8.0\n{before}\n.entry specimen({parameters}) {{ {registers}\n{body}\n}}"


def mutate(text, draw):
    """Changes one token of the kernel, or one line."""
    start, end = text.index(".entry"), text.rindex("ret;")
    tokens = [
        token
        for token in TOKEN.finditer(text, start, end)
        if not text.startswith(".loc", text.rfind("\n", 0, token.start()) + 1)
    ]
    victim = draw.choice(tokens)
    if draw.random() < 0.2:
        lines = text.splitlines(keepends=True)
        lines.insert(text.count("\n", 0, victim.start()), lines.pop(draw.randrange(len(lines))))
        return "".join(lines)
    alike = [token.group() for token in tokens if token.group()[0] == victim.group()[0]]
    choices = ("", chr(draw.randrange(1, 256)), draw.choice(EXTREMES), draw.choice(tokens).group())
    word = draw.choice(alike) if draw.random() < 0.5 else draw.choice(choices)
    return text[: victim.start()] + word + text[victim.end() :]


def jumps_back(text):
    return any(
        f"{jump[1]}:" in text[: jump.start()] for jump in re.finditer(r"bra\S*\s+(\S+);", text)
    )


class Malformed(unittest.TestCase):
    def setUp(self):
        # A copy elsewhere cannot find its libraries by a path relative to itself.
        found = {str(path.parent) for path in Path.cwd().glob("_solib*/**/libcudart.so*")}
        os.environ["LD_LIBRARY_PATH"] = ":".join(sorted(found))

    def assert_refused(self, text, cause):
        with self.subTest(text):
            result = run(text)
            self.assertEqual(result.returncode, STOPPED, result.stderr)
            self.assertIn(cause, result.stderr)

    def test_the_patch_is_what_runs(self):
        self.assertRegex(run(PTX).stdout, r"^[1-9]\d*\n$")
        self.assertEqual(run(kernel("ld.param.u64 %rd0, [out]; st.u32 [%rd0], 7;")).stdout, "7\n")

    def test_text_cut_off_inside_the_kernel_is_refused(self):
        end = PTX.rindex("ret;")
        for length in range(0, end, end // 30):
            self.assert_refused(PTX[:length], "error: ")

    def test_text_that_never_closes_is_refused(self):
        self.assert_refused(kernel("/* ret;"), "a comment never ends")
        self.assert_refused(kernel('.pragma "x;'), "a string never ends")
        self.assert_refused(kernel("{ ret;"), "cut off")

    def test_unknown_names_are_refused(self):
        self.assert_refused(kernel("bra nowhere;"), "unknown label 'nowhere'")
        self.assert_refused(kernel("mov.u32 %r4, 1;"), "name '%r4'")
        self.assert_refused(kernel("@%q ret;"), "name '%q'")
        self.assert_refused(kernel("add.u33 %r0, 1, 1;"), "unsupported instruction")
        self.assert_refused(kernel("ret;").replace("specimen", "other"), "has no kernel specimen")

    def test_wrong_operands_are_refused(self):
        self.assert_refused(kernel("add.u32 %r0, %r1;"), "unsupported operands")
        self.assert_refused(kernel("add.u32 %r0, %r1, %r2, %r3;"), "unsupported operands")
        self.assert_refused(kernel("add.u32 1, %r1, %r2;"), "the result is not a register")
        self.assert_refused(kernel("ld.v4.u32 {%r0, %r1}, [%rd0];"), "unsupported operands")
        self.assert_refused(kernel("mov.b64;"), "unsupported operands")
        self.assert_refused(kernel("setp.lt.u32 %p;"), "unsupported comparison")
        self.assert_refused(kernel("mov.b64 %rd0, {" + "1, " * 40 + "1};"), "too many operands")
        self.assert_refused(kernel("add" + ".u32" * 40 + " %r0, 1, 1;"), "too many modifiers")
        self.assert_refused(kernel("bar.sync 16;"), "there is no barrier 16")

    def test_huge_sizes_are_refused(self):
        self.assert_refused(kernel(".reg .b32 %x<4294967297>;"), "too many registers")
        self.assert_refused(kernel(".shared .b8 s[1000000];"), "no room for 's'")
        self.assert_refused(kernel(".local .b64 l[2305843009213693952];"), "room for 'l'")
        self.assert_refused(
            kernel(".local .align 1099511627776 .b8 l[1];"), "unsupported alignment"
        )
        self.assert_refused(kernel("", ".global .b8 g[65536][65536][65536];"), "room for 'g'")
        self.assert_refused(
            kernel("mov.u64 %rd0, g;", ".global .b8 g[1] = {1, 2};"), "too many initialisers"
        )
        self.assert_refused(
            kernel("ld.param.u32 %r0, [out+18446744073709551612];"), "outside the kernel's"
        )

    def test_a_huge_variable_that_fits_the_gpu_is_zero_and_costs_only_what_is_touched(self):
        body = "ld.u32 %r0, [g+999999996]; add.u32 %r0, %r0, 5;"
        body += "ld.param.u64 %rd0, [out]; st.u32 [%rd0], %r0;"
        self.assertEqual(run(kernel(body, ".global .b8 g[1000000000];")).stdout, "5\n")
        self.assertLess(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, 500_000)

    def test_parameters_that_the_launch_does_not_have_are_refused(self):
        many = PARAMETERS + "".join(f",.param .b8 p{i}" for i in range(60))
        self.assert_refused(kernel("", parameters=".param .b8 out[400000]"), "no room for 'out'")
        self.assert_refused(kernel("", parameters=many), "the launch has no argument")

    def test_seeded_mutations_are_refused_or_run(self):
        statuses = set()
        for seed in range(200):
            mutant = mutate(PTX, random.Random(seed))
            if jumps_back(mutant):  # It may be valid, and never end.
                continue
            with self.subTest(seed):
                result = run(mutant)
                self.assertIn(result.returncode, (0, STOPPED), result.stderr)
                statuses.add(result.returncode)
        self.assertEqual(statuses, {0, STOPPED})
