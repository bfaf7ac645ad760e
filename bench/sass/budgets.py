"""The budgets that the kit's calls are held to, and the aims beyond them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from counts import Run, Sass

# The instructions to the first send, and from the first poll to the output.
STRETCHES = {
    "tiled_one_shot_8": (60, 70),
    "tiled_router_8": (60, 100),
    "tiled_two_shot_8": (75, 150),
}
NORMS = ["norm_one_shot_8", "norm_two_shot_8"]
# Round trips and crossings, at each number of ranks.
DEPTHS = {"tiled_one_shot_0": (2, 1), "tiled_two_shot_0": (3, 2), "tiled_telemetry_0": (5, 2)}
DOMAINS = [8, 32, 72, 128]
ONE_WAY = ["send_receive_0", "broadcast_0", "all_to_all_v_0"]
UNICAST = ["tiled_one_shot_0", "one_shot_0", "sentinel_0"]

# Each of the kit's rounds with NCCL's LL session of the same payload, grid and knowledge.
ROUNDS = {
    f"{ours}{build}": f"{theirs}{build.replace('_only', '')}"
    for build in ["_8", "_0", "_mc_8", "_mc_0", "_mc_only_8"]
    for ours, theirs in [("ll8", "session8"), ("sentinel", "session16")]
}
# Each kernel that masks, with the one that does not.
MASKED = {
    "tiled_router_8": "tiled_one_shot_8",
    "masked_ll8_8": "ll8_8",
    "masked_sentinel_8": "sentinel_8",
    "router_8": "sentinel_8",
}


@dataclass(frozen=True)
class Counts:
    sass: dict[str, Sass]
    clean: dict[str, Run]
    corrupt: dict[str, Run]
    domains: dict[int, dict[str, Run]]
    one_way: dict[str, Run]
    unicast: dict[str, Run]

    def of(self, symbol: str, field: str) -> int:
        return int(getattr(self.sass[symbol], field))

    def in_all(self, symbol: str) -> int:
        return self.of(symbol, "before_send") + self.of(symbol, "path")


@dataclass(frozen=True)
class Check:
    what: str
    kernel: str
    value: float
    budget: float
    aim: float | None = None

    @property
    def holds(self) -> bool:
        return self.value <= self.budget


def worst(
    what: str, values: Iterable[tuple[str, float]], budget: float, aim: float | None = None
) -> Check:
    return Check(what, *max(values, key=lambda pair: pair[1]), budget, aim)


def instructions(counts: Counts) -> Iterator[Check]:
    for symbol, (to_send, from_poll) in STRETCHES.items():
        yield Check("to the first send", symbol, counts.of(symbol, "before_send"), to_send)
        yield Check("from the first poll", symbol, counts.of(symbol, "path"), from_poll)
    yield worst("from the last arrival", ((s, counts.of(s, "path")) for s in NORMS), 200)

    # An H100 holds the plan's 4.1 MiB in flight only with 8 blocks on a multiprocessor.
    yield Check("registers", "tiled_two_shot_8", counts.of("tiled_two_shot_8", "registers"), 32)
    yield worst("bytes spilled", ((s, counts.of(s, "spilled")) for s in [*STRETCHES, *NORMS]), 0)


def depths(counts: Counts) -> Iterator[Check]:
    for symbol, limits in DEPTHS.items():
        for field, limit in zip(["round_trips", "crossings"], limits, strict=True):
            what = f"{field.replace('_', ' ')}, {DOMAINS[0]} to {DOMAINS[-1]} ranks"
            deepest = max(getattr(runs[symbol], field) for runs in counts.domains.values())
            yield Check(what, symbol, deepest, limit, 4 if limit == 5 else None)


def traffic(counts: Counts) -> Iterator[Check]:
    for symbol in ONE_WAY:
        share = counts.one_way[symbol].sent_over_payload
        yield Check("bytes sent over the payload", symbol, share, 1.3, 1.05)
    yield Check("round trips", "all_to_all_v_0", counts.one_way["all_to_all_v_0"].round_trips, 4, 3)
    trips = ((symbol, counts.one_way[symbol].round_trips) for symbol in ONE_WAY[:2])
    yield worst("round trips", trips, 2)
    crowding = ((symbol, counts.unicast[symbol].crowding) for symbol in UNICAST)
    yield worst("ranks that do not start at their neighbour", crowding, 0)


def masking(counts: Counts) -> Iterator[Check]:
    # The simulator runs PTX, so it would not see a branch that ptxas brings in.
    rounds = [(s, plain) for s, plain in MASKED.items() if plain in ROUNDS]
    added = ((s, counts.of(s, "branches") - counts.of(plain, "branches")) for s, plain in rounds)
    yield worst("SASS branches that masking adds to a round", added, 0)
    changes = (
        (s, abs(counts.corrupt[s].thread_instructions - counts.clean[s].thread_instructions))
        for s in MASKED
    )
    yield worst("PTX instructions, corrupt less clean", changes, 0)


def rounds(counts: Counts) -> Iterator[Check]:
    shares = ((s, counts.of(s, "path") / counts.of(nccl, "path")) for s, nccl in ROUNDS.items())
    yield worst("a round's first-poll path, over NCCL's", shares, 1)
    yield worst("`BAR` and `MEMBAR` in a round", ((s, counts.of(s, "barriers")) for s in ROUNDS), 0)
    for name, symbols, limits in [
        ("one hop", [*ROUNDS, "one_shot_0"], (2, 1)),
        ("two hops", ["two_shot_0"], (3, 2)),
    ]:
        for field, limit in zip(["round_trips", "crossings"], limits, strict=True):
            found = ((symbol, getattr(counts.clean[symbol], field)) for symbol in symbols)
            yield worst(f"{field.replace('_', ' ')} of a round of {name}", found, limit)


def checks(counts: Counts) -> list[Check]:
    parts = [instructions, depths, traffic, masking, rounds]
    return [check for part in parts for check in part(counts)]
