#!/usr/bin/env python3
"""Weakens each of the kit's fences, acquires and scopes in turn, and fails unless a test notices.

A mutant is a copy of the headers with one change. Only the drivers that hold the changed line are
compiled again. They run on the simulator, and if that sees nothing, their PTX goes to the pins.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

KIT = Path("include/sluice")
BUILT = Path("bazel-bin/tests/ordering")

NARROWER = {"sys": "gpu", "gpu": "cta"}
SCOPED = r"[a-z][\w.:]*\.(?:sys|gpu)\b[\w.:]*"
INSTRUCTION = re.compile(rf"(?<![\w.])(?:(?:fence|membar)\.[\w.:]+;|{SCOPED})")
FUNCTION = re.compile(r"^SL_DEVICE [^(\n]*?(\w+)\((?:.*\}$|(?s:.*?)^\})", re.MULTILINE)
REFUSAL = re.compile(r"unsupported|not simulated")  # which is no sign of a race
COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)


@dataclass(frozen=True)
class Mutant:
    header: str
    line: int
    change: str
    texts: dict[str, str]  # of the headers that differ, with every line where it was
    lines: range  # a driver has the site if it has code of these lines,
    opcode: str = ""  # and this

    def __str__(self) -> str:
        return f"{self.header}:{self.line}: {self.change}"


def weakened(instruction: str) -> dict[str, str]:
    """By the name of the change. Each goes one step down."""
    forms = {
        "removed": "" if instruction.endswith(";") else instruction,
        "relaxed": re.sub(r"^(?!fence)(.*)\.(acquire|release|acq_rel)", r"\1.relaxed", instruction),
        "narrowed": re.sub(r"(?<=\.)(sys|gpu)\b", lambda scope: NARROWER[scope[0]], instruction),
    }
    return {change: form for change, form in forms.items() if form != instruction}


def code_of(text: str) -> str:
    """With blanks in place of the comments."""
    return COMMENT.sub(lambda comment: re.sub(r".", " ", comment[0]), text)


def line_of(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def splice(text: str, span: tuple[int, int], new: str) -> str:
    return text[: span[0]] + new + text[span[1] :]


def mutants_of_instructions(header: str, text: str) -> Iterator[Mutant]:
    functions = [match.span() for match in FUNCTION.finditer(text)]
    for site in INSTRUCTION.finditer(text):
        start, end = next((f for f in functions if f[0] < site.start() < f[1]), (0, len(text)))
        lines = range(line_of(text, start), line_of(text, end) + 1)
        for change, form in weakened(site[0]).items():
            texts = {header: splice(text, site.span(), form)}
            name = f"{site[0].rstrip(';')} {change}"
            yield Mutant(header, line_of(text, site.start()), name, texts, lines, site[0])


def mutants_of_calls(kit: dict[str, str], home: str, wrapper: re.Match[str]) -> Iterator[Mutant]:
    """One call at a time goes to a weakened copy of the wrapper."""
    changes = {change for site in INSTRUCTION.findall(wrapper[0]) for change in weakened(site)}
    if changes <= {"narrowed"}:  # neither a fence, nor an acquire or a release
        return
    for change in sorted(changes):

        def weaken(site: re.Match[str], change: str = change) -> str:
            return weakened(site[0]).get(change, site[0])

        copy = INSTRUCTION.sub(weaken, wrapper[0]).replace(wrapper[1], "weakened")
        # The copy has the original's line numbers, and what follows keeps its own.
        first, last = (line_of(kit[home], at) for at in wrapper.span())
        addition = f"\n#line {first}\n{copy}\n#line {last}\n"
        for header, text in kit.items():
            for call in re.finditer(rf"\b{wrapper[1]}(?=\()", text):
                if header == home and call.start() == wrapper.start(1):
                    continue
                texts = {home: kit[home], header: splice(text, call.span(), "weakened")}
                texts[home] = texts[home].replace(wrapper[0], wrapper[0] + addition)
                line = line_of(text, call.start())
                yield Mutant(header, line, f"{wrapper[1]} {change}", texts, range(line, line + 1))


def find_mutants(root: Path) -> list[Mutant]:
    kit = {str(path.relative_to(root)): code_of(path.read_text()) for path in root.rglob("*.h")}
    mutants: list[Mutant] = []
    for header in (header for header in kit if header.startswith("ptx/")):
        mutants += mutants_of_instructions(header, kit[header])
        for wrapper in FUNCTION.finditer(kit[header]):
            mutants += mutants_of_calls(kit, header, wrapper)
    return sorted(mutants, key=lambda mutant: (mutant.header, mutant.line))


def has_site(ptx: str, mutant: Mutant) -> bool:
    files = re.findall(rf'\.file\s+(\d+) ".*{KIT}/(.*?)"', ptx)
    numbers = {number for number, path in files if os.path.normpath(path) == mutant.header}
    places = re.findall(r"(?:\.loc|inlined_at)\s+(\d+) (\d+)", ptx)
    return mutant.opcode in ptx and any(
        n in numbers and int(at) in mutant.lines for n, at in places
    )


def failure(test: str, drivers: Path, *only: str) -> str:
    """What the test prints if it fails on these drivers, and otherwise nothing."""
    environment = os.environ | {
        "DRIVERS": str(drivers),
        "PROGRAM": str(BUILT / "drivers_bin"),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONPATH": "tests/support",
        "SIM": "bazel-bin/tests/sim/sim",
    }
    command = [sys.executable, "tools/run_unittest.py", test, *only]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode != 0 and not re.search(r"^FAILED \(failures=\d+\)$", done.stderr, re.M):
        sys.exit(f"{done.stderr}\n{test} broke down, which says nothing of a mutant.")
    return done.stderr if done.returncode != 0 else ""


def judge(texts: dict[str, str], drivers: list[Path], external: Path) -> tuple[str, str]:
    """Returns the verdict on a kit with these headers, and the failure that it rests on."""
    nvcc, nccl = external / "cuda/nvcc", external / "nccl/include"
    with tempfile.TemporaryDirectory() as scratch:
        kit, rebuilt = Path(scratch, KIT), Path(scratch, "ptx")
        shutil.copytree(KIT, kit)
        for header, text in texts.items():
            (kit / header).write_text(text)
        rebuilt.mkdir()
        for driver in BUILT.glob("ptx/*.ptx"):
            shutil.copyfile(driver, rebuilt / driver.name)

        for driver in drivers:
            command = ["tests/ordering/compile.sh", nvcc, kit.parent, nccl, rebuilt / driver.name]
            subprocess.run(list(map(str, command)), check=True)
            case = "Drivers.test_" + driver.stem.replace(".", "_")
            report = failure("tests/ordering/drivers_test.py", rebuilt, "--only", case)
            if report and not REFUSAL.search(report):
                return "simulator", report
        report = failure("tests/codegen/orderings_test.py", rebuilt)
        return "pin only" if report else "SURVIVED", report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="takes the mutants with this text")
    parser.add_argument("--list", action="store_true", help="prints the mutants and runs nothing")
    parser.add_argument("--verbose", action="store_true", help="prints each test's failure")
    options = parser.parse_args()
    os.chdir(Path(__file__).resolve().parents[1])
    mutants = [mutant for mutant in find_mutants(KIT) if options.only in str(mutant)]
    if not mutants:
        parser.error(f"no mutant has the text '{options.only}'; --list prints them all")
    if options.list:
        print(*mutants, sep="\n")
        return 0

    subprocess.run(["./bazelw", "build", "//tests/ordering:drivers_test"], check=True)
    base = subprocess.check_output(["./bazelw", "info", "output_base"], text=True)
    external = Path(base.strip(), "external")
    ptx = {path: path.read_text() for path in BUILT.glob("ptx/*.ptx")}
    shortest_first = sorted(ptx, key=lambda path: len(ptx[path]))
    drivers = [[path for path in shortest_first if has_site(ptx[path], m)] for m in mutants]

    _, report = judge({}, sorted({path for paths in drivers for path in paths}), external)
    if report:
        sys.exit(f"{report}\nThe tests fail on the kit as it is, so they can tell nothing.")

    verdicts: Counter[str] = Counter()
    for mutant, paths in zip(mutants, drivers, strict=True):
        verdict, report = judge(mutant.texts, paths, external)
        verdicts[verdict] += 1
        print(f"{verdict:9}  {mutant}{'' if paths else ', which no driver has'}", flush=True)
        if options.verbose:
            print(report, flush=True)
    print(
        f"Of {len(mutants)} mutants, the simulator killed {verdicts['simulator']}, only a pin "
        f"{verdicts['pin only']}, and {verdicts['SURVIVED']} survived."
    )
    return 1 if verdicts["SURVIVED"] else 0


if __name__ == "__main__":
    sys.exit(main())
