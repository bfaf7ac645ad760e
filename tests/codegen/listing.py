"""Reads the PTX, SASS and resource usage that listings.bzl writes."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, takewhile
from pathlib import Path

BRANCHES = {"BRA", "BRX", "BRXU", "JMP", "JMX", "JMXU", "CALL", "RET", "BREAK", "BSSY", "BSYNC"}
LOADS = {"LD", "LDG"}
STORES = {"ST", "STG"}
ACCESSES = LOADS | STORES | {"LDGMC", "RED", "REDG", "ATOM", "ATOMG", "ATOMS"}

INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]{4,}\*/\s+(@!?U?P\w+\s+)?([A-Z][\w.]*)(.*);")
LABEL = re.compile(r"(\.L_x_\d+):")


@dataclass(frozen=True)
class Instruction:
    opcode: str
    modifiers: tuple[str, ...]
    predicated: bool
    files: frozenset[str]  # the source files that it was inlined through
    text: str
    labels: tuple[str, ...]  # that branches know it by

    @property
    def is_branch(self) -> bool:
        return self.opcode in BRANCHES or (self.opcode == "EXIT" and self.predicated)

    @property
    def target(self) -> str | None:
        match = re.search(r"`\((\.L_x_\d+)\)", self.text)
        return match[1] if match else None


@dataclass(frozen=True)
class Kernel:
    code: list[Instruction]
    ptx: str
    local_bytes: int  # stack and other local memory
    registers: int

    def with_opcode(self, *opcodes: str) -> list[str]:
        return [i.text for i in self.code if i.opcode in opcodes]

    def branches(self) -> list[str]:
        return [i.text for i in self.code if i.is_branch]

    def branches_besides_faults(self) -> list[str]:
        """Less the jumps over a fault's record, whose atomic ptxas will not predicate."""
        found = []
        for at, branch in enumerate(self.code):
            if not branch.is_branch or branch.opcode in ("BSSY", "BSYNC"):
                continue
            later = self.code[at + 1 :]
            ends = (n for n, i in enumerate(later) if branch.target in i.labels)
            skipped = later[: next(ends, None)]
            accesses = [i for i in skipped if i.opcode in ACCESSES]
            if skipped == later or not accesses or any("fault.h" not in i.files for i in accesses):
                found.append(branch.text)
        return found

    def calls(self) -> list[str]:
        """On sm_80 a long loop ends in `@P CALL next; BRA top; next:`, which is only a jump."""
        return [
            call.text
            for call, after in pairwise(self.code)
            if call.opcode == "CALL"
            and not (call.predicated and "(.L_x_" in call.text and after.opcode == "BRA")
        ] + self.with_opcode("RET")

    def slot_accesses(self) -> list[Instruction]:
        """System-scope accesses, less those of the fault record and the mailbox."""
        return [
            i
            for i in self.code
            if i.opcode in LOADS | STORES
            and "SYS" in i.modifiers
            and not i.files & {"fault.h", "wait.h"}
        ]

    def narrow_slot_accesses(self) -> list[str]:
        return [i.text for i in self.slot_accesses() if "128" not in i.modifiers]

    def unguarded_accesses(self) -> list[str]:
        """The kit's memory accesses that have no predicate, and come before any branch."""
        return [
            i.text
            for i in takewhile(lambda i: not i.is_branch, self.code)
            if i.opcode in ACCESSES and any(f.endswith(".h") for f in i.files) and not i.predicated
        ]

    def ptx_branches(self) -> list[str]:
        return re.findall(r"\b(?:bra|brx|call)\b.*", self.ptx)

    def poll_runs(self) -> list[int]:
        """How many polls each stretch of code without a branch holds, where it holds any."""
        polls = {i for i in self.slot_accesses() if i.opcode in LOADS}
        runs = [0]
        for instruction in self.code:
            if instruction.is_branch:
                runs.append(0)
            runs[-1] += instruction in polls
        return [run for run in runs if run]

    def polls_in_flight(self, *files: str) -> list[Counter[str]]:
        """Each run of a round's polls that no use of a result breaks, counted by these files."""
        runs: list[Counter[str]] = [Counter()]
        pending: set[int] = set()
        for i in self.code:
            first, _, rest = i.text.split(i.opcode, 1)[1].partition(",")
            written, read = ({int(n) for n in re.findall(r"\bR(\d+)", s)} for s in (first, rest))
            if read & pending or (i.opcode == "BRA" and not i.predicated):
                runs.append(Counter())
                pending = set()
            pending -= written
            if i.opcode in LOADS and "poll.h" in i.files and i.files.intersection(files):
                words = 4 if "128" in i.modifiers else 2 if "64" in i.modifiers else 1
                pending |= {register + word for register in written for word in range(words)}
                runs[-1].update(i.files.intersection(files))
        return [run for run in runs if run]


def parse_sass(text: str) -> list[Instruction]:
    # A jump to itself pads the end of every kernel, and is never reached.
    text = re.sub(r"(\.L_x_\d+):\n\s*/\*\w+\*/\s+BRA `\(\1\);", "", text)
    code = []
    files: frozenset[str] = frozenset()
    labels: tuple[str, ...] = ()
    in_location = False
    for line in text.splitlines():
        if "//## File" in line:
            named = frozenset(Path(path).name for path in re.findall(r'"([^"]+)"', line))
            files = files | named if in_location else named
            in_location = True
        elif match := LABEL.match(line):
            labels += (match[1],)
        elif match := INSTRUCTION.match(line):
            opcode, *modifiers = match[2].split(".")
            code.append(
                Instruction(opcode, tuple(modifiers), bool(match[1]), files, line.strip(), labels)
            )
            labels = ()
            in_location = False
    return code


def sections(heading: str, text: str) -> dict[str, str]:
    """Splits text at a pattern whose one group is a kernel's name."""
    parts = re.split(heading, text)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


@cache
def kernels(source: str, arch: str, directory: str = "tests/codegen") -> dict[str, Kernel]:
    def read(suffix: str) -> str:
        return Path(f"{directory}/{source}.{arch}.{suffix}").read_text()

    sass = sections(r"\n\.text\.(\w+):", read("sass"))
    usage = sections(r"Function (\w+):", read("usage"))
    found = {}
    for name, ptx in sections(r"\.entry (\w+)", read("ptx")).items():
        code = parse_sass(sass[name])
        sizes = re.search(r"REG:(\d+) STACK:(\d+) .*LOCAL:(\d+)", usage[name])
        if not sizes or not any(i.opcode == "EXIT" for i in code):
            raise ValueError(f"cannot read the {arch} listing of {name}")
        found[name] = Kernel(code, ptx, int(sizes[2]) + int(sizes[3]), int(sizes[1]))
    return found
