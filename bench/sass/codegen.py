"""Counts the kit's kernels beside NCCL's, with no GPU, and prints the tables as Markdown.

The exit status is 1 if a budget is missed, and 2 if something could not be counted.
"""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import compile_time
import moe_budgets
from budgets import (
    DEPTHS,
    DOMAINS,
    MASKED,
    NORMS,
    ONE_WAY,
    ROUNDS,
    STRETCHES,
    UNICAST,
    Check,
    Counts,
    checks,
)
from counts import ARCHITECTURE, BYTES, RANKS, TILED, Run, Simulator, listing, read_sass, route
from tile_paths import stretches

PLANNED = ["bare_mc_8", *STRETCHES, "tiled_telemetry_8", *NORMS]
PLANNED += ["tiled_one_shot_0", "tiled_router_0", "tiled_two_shot_0"]
PAIRED = list(dict.fromkeys(s for pair in ROUNDS.items() for s in pair))
UNMASKED = [*PAIRED, "barrier_8", "barrier_0", "one_shot_0", "two_shot_0"]
MASKING = [*MASKED, "router_if_8", "router_telemetry_8", "router_telemetry_if_8"]
COMPETITORS = ["one_shot_0", "two_shot_0", "session16_0", "barrier_0"]
ONE_WAY_BYTES = 16384
COMPARED = (72, 9216)
RESULTS = "bench/RESULTS.md"
PREAMBLE = """# Counted results

`./bazelw run //bench:codegen -- --write` writes this page. The figures are counts, not times.
[Performance](../docs/performance.md) has the method.

## Tables
"""


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}".rstrip("0").rstrip(".")
    return "" if value is None else str(value)


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(map(cell, row)) + " |" for row in [columns, *rows]]
    return "\n".join([f"### {title}", "", lines[0], "|---" * len(columns) + "|", *lines[1:], ""])


def message(symbol: str, ranks: int) -> int:
    """In two-shot a whole tile, so that every rank is a root."""
    return 256 if "one_shot" in symbol else max(4096, 128 * ranks)


def count_domain(simulator: Simulator, ranks: int) -> dict[str, Run]:
    """Kernels with the same message share a process, whose set-up is the larger cost."""
    runs: dict[str, Run] = {}
    for size in {message(symbol, ranks) for symbol in DEPTHS}:
        runs |= simulator.run([s for s in DEPTHS if message(s, ranks) == size], ranks, size)
    return runs


def count(simulator: Simulator) -> Counts:
    return Counts(
        sass={symbol: read_sass(symbol) for symbol in PLANNED + UNMASKED + MASKING},
        clean=simulator.run(UNMASKED + MASKING),
        corrupt=simulator.run(MASKING, corrupt=True),
        domains={ranks: count_domain(simulator, ranks) for ranks in DOMAINS},
        one_way=simulator.run(ONE_WAY, size=ONE_WAY_BYTES),
        unicast=simulator.run(UNICAST, ranks=RANKS + 3, multicast=False),
    )


def planned_table(counts: Counts) -> str:
    columns = ["Kernel", "To the first send", "From the first poll", "In all", "Registers"]
    rows = []
    for symbol in PLANNED:
        sass = counts.sass[symbol]
        rows.append(
            [f"`{symbol}`", sass.before_send, sass.path, counts.in_all(symbol), sass.registers]
        )
    return table("Planned calls", columns, rows)


def traffic_table(title: str, runs: Iterable[tuple[str, int, int, Run]]) -> str:
    columns = ["Kernel", "Ranks", "Bytes", "Round trips", "Crossings", "Moved", "Received"]
    rows = []
    for symbol, ranks, size, run in runs:
        traffic = [run.round_trips, run.crossings, run.bytes_moved, run.bytes_received]
        rows.append([f"`{symbol}`", ranks, size, *traffic, run.memory])
    return table(title, [*columns, "Symmetric memory"], rows)


def domain_table(counts: Counts) -> str:
    runs = [(s, n, message(s, n), counts.domains[n][s]) for s in DEPTHS for n in DOMAINS]
    runs += [(symbol, RANKS, ONE_WAY_BYTES, run) for symbol, run in counts.one_way.items()]
    return traffic_table("Traffic", runs)


def large_domain_table(simulator: Simulator, ranks: int, size: int) -> str:
    runs = simulator.run(["tiled_two_shot_0", *COMPETITORS], ranks, size)
    return traffic_table("On a large domain", [(s, ranks, size, run) for s, run in runs.items()])


def kernel_table(counts: Counts) -> str:
    columns = ["Kernel", "SASS", "First-poll path", "Before the first remote store", "Branches"]
    columns += ["`BAR`, `MEMBAR`", "Registers", "Round trips", "Crossings", "Moved"]
    rows = []
    for symbol in UNMASKED:
        sass, run = counts.sass[symbol], counts.clean[symbol]
        static = [sass.size, sass.path, sass.before_send, sass.branches, sass.barriers]
        simulated = [run.round_trips, run.crossings, run.bytes_moved]
        rows.append([f"`{symbol}`", *static, sass.registers, *simulated])
    return table("Rounds", columns, rows)


def masking_table(counts: Counts) -> str:
    columns = ["Kernel", "SASS", "First-poll path", "Branches", "Registers"]
    columns += ["PTX run, clean", "PTX run, corrupt"]
    rows = []
    for symbol in (s for s in MASKING if not s.startswith(TILED)):
        sass = counts.sass[symbol]
        ran = [runs[symbol].thread_instructions for runs in (counts.clean, counts.corrupt)]
        rows.append([f"`{symbol}`", sass.size, sass.path, sass.branches, sass.registers, *ran])
    return table("Masks and `if`", columns, rows)


def verdict(check: Check) -> str:
    if not check.holds:
        return "**MISSED**"
    return "holds" if check.aim is None or check.value > check.aim else "aim reached"


def budget_table(found: list[Check], title: str = "Budgets") -> str:
    rows = [[c.what, f"`{c.kernel}`", c.value, c.budget, c.aim, verdict(c)] for c in found]
    return table(title, ["What", "Kernel", "Counted", "Budget", "Aim", "Verdict"], rows)


def compile_table(nvcc: Path, nccl_include: Path, repeats: int) -> str:
    ratios = compile_time.ratios([str(nvcc), "-Iinclude", f"-I{nccl_include}"], repeats)
    rows = [[name, round(ratio, 2)] for name, ratio in ratios.items()]
    return table("Compile time", ["A file that includes", "Over an empty file"], rows)


def heading(nvcc: Path, nccl_header: Path) -> str:
    banner = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=True).stdout
    cuda = re.findall(r", V([\d.]+)", banner)[0]
    nccl = re.findall(r"#define NCCL_(?:MAJOR|MINOR|PATCH) (\d+)", nccl_header.read_text())
    return (
        f"Counted for {ARCHITECTURE} with nvcc {cuda} and NCCL {'.'.join(nccl)}, "
        f"at {RANKS} ranks and {BYTES} bytes unless a table says otherwise.\n"
    )


def judge(found: list[Check]) -> int:
    """Names the budgets that are missed, and returns the exit status."""
    missed = [check for check in found if not check.holds]
    for check in missed:
        figures = f"{cell(check.value)}, with a budget of {cell(check.budget)}"
        print(f"missed: {check.kernel}: {check.what}: {figures}", file=sys.stderr)
    return 1 if missed else 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="codegen", description=__doc__)
    for name in ["simulator", "driver", "moe_driver", "nvcc", "nccl_header"]:
        parser.add_argument(name, type=Path, help=argparse.SUPPRESS)  # from Bazel
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--quick", action="store_true", help="leaves out MoE, the large domain and compile time"
    )
    mode.add_argument("--moe", action="store_true", help="counts MoE alone")
    mode.add_argument("--write", action="store_true", help=f"also writes the tables to {RESULTS}")
    parser.add_argument("--path", metavar="KERNEL", help="prints only a kernel's first-poll path")
    options = parser.parse_args()
    checkout = os.environ.get("BUILD_WORKSPACE_DIRECTORY", "")
    if options.write and (options.path or not checkout):
        parser.error("--write needs ./bazelw run, and does not go with --path")
    simulator = Simulator(options.simulator, options.driver)

    try:
        if options.path:
            ranks = 2 if options.path.endswith("_2") else RANKS
            if options.path.startswith(TILED):
                code = stretches(options.path, listing(options.path).code).code
            else:
                code = route(options.path, ranks).code
            print(*(i.text for i in code), sep="\n")
            return 0
        moe_simulator = Simulator(options.simulator, options.moe_driver)
        moe = [] if options.quick else list(moe_budgets.checks(moe_simulator))
        if options.moe:
            print(budget_table(moe, "MoE"))
            return judge(moe)
        counts = count(simulator)
        found = checks(counts)
        parts = [heading(options.nvcc, options.nccl_header), budget_table(found)]
        parts += [f(counts) for f in (planned_table, domain_table, kernel_table, masking_table)]
        print(*parts, sep="\n", flush=True)
        if not options.quick:
            parts.append(budget_table(moe, "MoE"))
            parts.append(large_domain_table(simulator, *COMPARED))
            parts.append(compile_table(options.nvcc, options.nccl_header.parent, repeats=3))
            print(*parts[-3:], sep="\n")
        if options.write:
            Path(checkout, RESULTS).write_text("\n".join([PREAMBLE, *parts]))
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return judge(found + moe)


if __name__ == "__main__":
    sys.exit(main())
