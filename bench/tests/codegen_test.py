"""//bench:codegen counts the real kernels rightly, and each of its budgets can be missed."""

import contextlib
import io
import os
import sys
import unittest
from dataclasses import replace
from pathlib import Path

import codegen
import compile_time
from budgets import (
    DEPTHS,
    DOMAINS,
    MASKED,
    NORMS,
    ONE_WAY,
    ROUNDS,
    STRETCHES,
    UNICAST,
    Counts,
    checks,
)
from counts import Run, Sass, Simulator, listing, read_sass, route
from tile_paths import stretches

SIMULATOR = Simulator(Path(os.environ["SIM"]), Path(os.environ["DRIVER"]))


def run(round_trips=2, crossings=1):
    return Run(round_trips, crossings, 0, 0, 300, 0, 1.3, 0)


def at_every_limit():
    """Made-up counts that one more, anywhere, would take over a budget."""
    sass = dict.fromkeys([*ROUNDS, *ROUNDS.values(), *MASKED], Sass(200, 5, 0, 32, 0, 100, 50))
    sass |= dict.fromkeys(NORMS, Sass(900, 5, 2, 64, 0, 200, 150))
    sass |= {symbol: Sass(900, 5, 2, 32, 0, b, a) for symbol, (a, b) in STRETCHES.items()}
    clean = dict.fromkeys([*sass, "one_shot_0"], run()) | {"two_shot_0": run(3, 2)}
    domains = {ranks: {s: run(*depth) for s, depth in DEPTHS.items()} for ranks in DOMAINS}
    one_way = dict.fromkeys(ONE_WAY, run()) | {"all_to_all_v_0": run(4)}
    return Counts(sass, clean, dict(clean), domains, one_way, dict.fromkeys(UNICAST, run()))


class Budgets(unittest.TestCase):
    def judge(self, counts):
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            return codegen.judge(checks(counts)), errors.getvalue()

    def test_counts_at_the_limits_pass(self):
        self.assertEqual(self.judge(at_every_limit()), (0, ""))

    def test_one_more_of_anything_fails_and_is_named(self):
        rounds = [*ROUNDS, "one_shot_0", "two_shot_0"]
        cases = [
            ("sass", STRETCHES, "before_send", "to the first send"),
            ("sass", STRETCHES, "path", "from the first poll"),
            ("sass", NORMS, "path", "from the last arrival"),
            ("sass", ["tiled_two_shot_8"], "registers", "registers"),
            ("sass", [*STRETCHES, *NORMS], "spilled", "bytes spilled"),
            *[(ranks, DEPTHS, "round_trips", "round trips") for ranks in DOMAINS],
            *[(ranks, DEPTHS, "crossings", "crossings") for ranks in DOMAINS],
            ("one_way", ONE_WAY, "sent_over_payload", "bytes sent"),
            ("one_way", ONE_WAY, "round_trips", "round trips"),
            ("unicast", UNICAST, "crowding", "ranks that do not start"),
            ("sass", MASKED.keys() - STRETCHES.keys(), "branches", "SASS branches"),
            ("clean", MASKED, "thread_instructions", "PTX instructions"),
            ("corrupt", MASKED, "thread_instructions", "PTX instructions"),
            ("sass", ROUNDS, "path", "a round's first-poll path"),
            ("sass", ROUNDS, "barriers", "`BAR`"),
            ("clean", rounds, "round_trips", "round trips"),
            ("clean", rounds, "crossings", "crossings"),
        ]
        tripped = set()
        for part, symbols, field, what in cases:
            for symbol in symbols:
                with self.subTest(symbol, part=part, field=field):
                    counts = at_every_limit()
                    figures = counts.domains[part] if part in DOMAINS else getattr(counts, part)
                    more = getattr(figures[symbol], field) + 1
                    figures[symbol] = replace(figures[symbol], **{field: more})
                    status, errors = self.judge(counts)
                    self.assertEqual((status, errors.count("\n")), (1, 1))
                    self.assertIn(f"missed: {symbol}: {what}", errors)
                    self.assertEqual(codegen.budget_table(checks(counts)).count("MISSED"), 1)
                    tripped |= {n for n, check in enumerate(checks(counts)) if not check.holds}
        self.assertEqual(tripped, set(range(len(checks(at_every_limit())))))


class RealKernels(unittest.TestCase):
    def test_a_path_holds_exactly_a_rounds_accesses_and_nothing_of_a_fault(self):
        for symbol, loads, stores in [
            ("ll8_8", 8, 8),
            ("ll8_0", 8, 8),
            ("ll8_mc_8", 8, 1),
            ("sentinel_8", 8, 16),
            ("sentinel_mc_0", 8, 9),
            ("session8_8", 8, 8),
            ("session16_0", 16, 16),
            ("session16_mc_8", 16, 2),
        ]:
            with self.subTest(symbol):
                code = route(symbol, 8).code
                wide = [i.opcode[:2] for i in code if {"128", "SYS"} <= set(i.modifiers)]
                self.assertEqual(wide.count("ST"), stores)
                self.assertEqual(wide[wide.index("ST") :].count("LD"), loads)
                self.assertNotRegex("\n".join(i.text for i in code), "GLOBALTIMER|ATOM|RED")

    def test_a_tiled_path_holds_exactly_its_polls_and_sends_and_nothing_of_a_fault(self):
        """Beside the data there is a header, and a predicated load of the block's status."""
        for symbol, loads, stores in [
            ("bare_mc_8", 8, 1),
            ("tiled_one_shot_8", 10, 1),
            ("tiled_router_8", 10, 1),
            ("tiled_two_shot_8", 11, 10),
            ("norm_one_shot_8", 10, 2),
        ]:
            with self.subTest(symbol):
                found = stretches(symbol, listing(symbol).code)
                after = [i.opcode[:2] for i in found.code[found.to_send :] if "SYS" in i.modifiers]
                self.assertEqual(
                    (after[0], after.count("LD"), after.count("ST")), ("ST", loads, stores)
                )
                self.assertIn("SYS", found.code[-found.from_poll].modifiers)
                self.assertNotRegex(
                    "\n".join(i.text for i in found.code), "GLOBALTIMER|ATOM|RED\\.E"
                )

    def test_the_budgeted_kernels_do_have_a_deadline(self):
        for symbol in [*ROUNDS, *STRETCHES, *NORMS]:
            self.assertIn("GLOBALTIMER", "\n".join(i.text for i in listing(symbol).code), symbol)

    def test_the_ll_session_has_three_barriers_and_passes_two(self):
        self.assertEqual(read_sass("session8_8").barriers, 3)
        self.assertEqual([i.opcode for i in route("session8_8", 8).code].count("BAR"), 2)

    def test_the_router_with_if_is_seen_to_depend_on_its_input(self):
        twin = "router_telemetry_if_8"
        clean, corrupt = (SIMULATOR.run([twin], corrupt=c)[twin] for c in (False, True))
        self.assertNotEqual(clean.thread_instructions, corrupt.thread_instructions)
        self.assertGreater(read_sass(twin).branches, read_sass("sentinel_8").branches)

    def test_each_protocol_moves_and_receives_the_bytes_that_it_must(self):
        lines = codegen.large_domain_table(SIMULATOR, 4, 4096).splitlines()[4:]
        rows = [line.replace("`", "").replace("|", " ").split() for line in lines]
        moved = {row[0]: (int(row[5]), int(row[6])) for row in rows}
        header = 8
        self.assertEqual(moved["one_shot_0"], (4096 + header, 3 * (4096 + header)))
        self.assertEqual(moved["tiled_two_shot_0"], (4096 + 3 * header, 1.5 * 4096 + 3 * header))
        self.assertEqual(moved["session16_0"], (6 * 4096, 6 * 4096))

    def test_sends_in_rank_order_are_seen_to_crowd(self):
        self.assertEqual(SIMULATOR.run(["barrier_0"], 4)["barrier_0"].crowding, 4)

    def test_a_kernel_that_cannot_run_is_an_error(self):
        with self.assertRaisesRegex(ValueError, "ll8_8 is built for another rank count"):
            SIMULATOR.run(["ll8_8"], ranks=2)
        with self.assertRaisesRegex(ValueError, "no kernel ll9_8"):
            read_sass("ll9_8")


class CompileTime(unittest.TestCase):
    def test_is_the_compilers_processor_time_over_that_for_an_empty_file(self):
        spin = (
            "import sys, time\n"
            "text = open(sys.argv[-3]).read()\n"
            "while time.process_time() < (0.4 if 'nccl' in text else 0.1): pass"
        )
        ratios = compile_time.ratios([sys.executable, "-c", spin], repeats=1)
        self.assertEqual([ratio > 2 for ratio in ratios.values()], [False, True, True])
