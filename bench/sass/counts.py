"""Counts a kernel of bench/kernels: in its SASS, and by running it on the simulator.

A kernel's symbol is its contender and the rank count that it is built for, where 0 is any.
"""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path
from typing import Any

from first_poll import Route, Work, first_poll_route
from tile_paths import stretches

from tests.codegen.listing import Kernel, kernels

ARCHITECTURE = "sm_90"
RANKS = 8
BYTES = 512
SWEEPS = ("one_shot", "two_shot")  # their paths depend on the message and on the thread's role
TILED = ("tiled", "bare", "norm")

Record = dict[str, Any]  # one launch in the simulator's report


@dataclass(frozen=True)
class Sass:
    size: int
    branches: int
    barriers: int
    registers: int
    spilled: int
    path: int | None  # in a tiled kernel, from the first poll
    before_send: int | None


@dataclass(frozen=True)
class Run:
    """Each figure but the last two is the greatest over the ranks."""

    round_trips: int
    crossings: int
    bytes_moved: int  # to and from peers
    bytes_received: int
    thread_instructions: int  # PTX, in the longest thread, without failed polls
    memory: int
    sent_over_payload: float  # of all ranks
    crowding: int  # the ranks whose threads do not all store to the next rank first


def values_per_thread(symbol: str) -> int:
    return 2 if "ll8" in symbol or "session8" in symbol else 4


def listing(symbol: str) -> Kernel:
    for source in ["tiles", "layers", "rounds", "sweeps", "nccl", "moe"]:
        if kernel := kernels(source, ARCHITECTURE, "bench").get(symbol):
            return kernel
    raise ValueError(f"bench/kernels has no kernel {symbol}")


def route(symbol: str, ranks: int) -> Route:
    """Every round ends with two stores, of the output and of the epoch."""
    code, adds = listing(symbol).code, (ranks - 1) * values_per_thread(symbol)
    if symbol.startswith("barrier"):  # a thread signals one peer and waits for it, twice
        return first_poll_route(code, Work(sends=1, polls=2, stores=3, adds=adds), bits=32)
    lines = 2 if symbol.startswith("session16") else 1
    resets = 0 if "ll8" in symbol or "session" in symbol else ranks
    sends = lines * (1 if "_mc_" in symbol else ranks)
    return first_poll_route(code, Work(sends, lines * ranks, resets + 2, adds))


def size_of(kernel: Kernel) -> int:
    """Without the padding at its end."""
    return len(list(dropwhile(lambda i: i.opcode == "NOP", reversed(kernel.code))))


def read_sass(symbol: str, ranks: int = RANKS) -> Sass:
    kernel = listing(symbol)
    path = before_send = None
    if symbol.startswith(TILED):
        found = stretches(symbol, kernel.code)
        path, before_send = found.from_poll, found.to_send
    elif not symbol.startswith(SWEEPS):
        whole = route(symbol, ranks)
        path, before_send = len(whole.code), whole.before_send
    return Sass(
        size=size_of(kernel),
        branches=sum(i.is_branch and i.opcode not in ("BSSY", "BSYNC") for i in kernel.code),
        barriers=len(kernel.with_opcode("BAR", "MEMBAR")),
        registers=kernel.registers,
        spilled=kernel.local_bytes,
        path=path,
        before_send=before_send,
    )


@dataclass(frozen=True)
class Simulator:
    launcher: Path
    driver: Path

    def report(
        self, ranks: int, flags: list[str], arguments: list[str]
    ) -> tuple[str, list[Record]]:
        """The driver's output and launches. Fails unless every kernel's result is right."""
        with tempfile.TemporaryDirectory() as scratch:
            report = Path(scratch, "report.json")
            command = [str(self.launcher), "--gpus", str(ranks), "--report", str(report), *flags]
            command += [str(self.driver), *arguments]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if result.returncode != 0:
                raise ValueError(f"{' '.join(command)} failed:\n{result.stderr}")
            return result.stdout, json.loads(report.read_text())

    def run(
        self,
        symbols: list[str],
        ranks: int = RANKS,
        size: int = BYTES,
        corrupt: bool = False,
        multicast: bool = True,
    ) -> dict[str, Run]:
        arguments = [f"--ranks={ranks}", f"--bytes={size}", "--kernels=" + ",".join(symbols)]
        flags = [] if multicast else ["--no-multicast"]
        output, records = self.report(ranks, flags, arguments + ["--corrupt"] * corrupt)

        runs = {}
        for symbol, memory, payload in map(str.split, output.splitlines()):
            own = [record for record in records if record["kernel"] == symbol]
            if len(own) != ranks:
                raise ValueError(f"{symbol} was launched {len(own)} times on {ranks} ranks")
            runs[symbol] = Run(
                round_trips=max(r["round_trips"] for r in own),
                crossings=max(r["crossings"] for r in own),
                bytes_moved=max(r["bytes_sent"] + r["bytes_loaded"] for r in own),
                thread_instructions=max(r["path_instructions"] for r in own),
                memory=int(memory),
                bytes_received=max(r["bytes_received"] + r["bytes_loaded"] for r in own),
                sent_over_payload=sum(r["bytes_sent"] for r in own) / int(payload),
                crowding=sum(r["first_peers"] != [(r["gpu"] + 1) % ranks] for r in own),
            )
        return runs
