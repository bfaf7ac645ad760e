"""The budgets of MoE dispatch and combine: 8 ranks, bf16 and top-8, in expert-major layout."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from budgets import Check
from counts import RANKS, Record, Simulator, listing
from first_poll import marked_route

EXPERT_MAJOR = 1


class Returns(IntEnum):
    PER_CHOICE = 0
    PER_RANK = 1


@dataclass(frozen=True)
class Layer:
    """The arguments of moe_driver.cu. The receive's grid is resident on an H100."""

    tokens: int
    hidden: int = 7168
    experts: int = 256
    returns: Returns = Returns.PER_CHOICE
    blocks: int = 128
    threads: int = 1024
    receivers: int = RANKS

    def run(self, simulator: Simulator) -> list[Record]:
        shape = [self.tokens, self.hidden, self.experts, EXPERT_MAJOR, int(self.returns)]
        arguments = [*shape, self.blocks, self.threads, self.receivers]
        return simulator.report(RANKS, [], [str(argument) for argument in arguments])[1]


def of(records: list[Record], kernel: str, field: str) -> list[int]:
    return [record[field] for record in records if record["kernel"] == kernel]


def before_first_row(symbol: str, plan: list[str]) -> int:
    """The path loads a pack, plans, replaces the sentinel in its four words, and stores it."""
    marks = [r"LDG\.E\.128 ", *plan, *[r"SEL.*0x7fffffff"] * 4, r"STG\.E\.128\.STRONG\.SYS"]
    return len(marked_route(listing(symbol).code, marks)) - 1


def checks(simulator: Simulator) -> Iterator[Check]:
    what = "instructions before the first row is sent"
    yield Check(what, "moe_send", before_first_row("moe_send", ["REDUX"]), 150)
    ids = [r"LDG\.E(\.CONSTANT)? "] * 8
    symbol = "moe_send_from_memory"
    yield Check(what, symbol, before_first_row(symbol, ids), 370, 150)

    one = Layer(1, blocks=8, threads=256).run(simulator)
    yield Check(
        "round trips, 1 token", "moe_receive", max(of(one, "moe_receive", "round_trips")), 3
    )
    many = Layer(128, receivers=1).run(simulator)
    trips = max(of(many, "moe_receive", "round_trips"))
    yield Check("round trips, 128 tokens", "moe_receive", trips, 5)
    yield Check("round trips", "moe_combine", max(of(one, "moe_combine", "round_trips")), 2)

    summed = Layer(4, returns=Returns.PER_RANK, blocks=8, threads=256).run(simulator)
    back, out = (sum(of(summed, kernel, "bytes_sent")) for kernel in ["moe_give_back", "moe_send"])
    yield Check("bytes back over bytes out, `SL_PER_RANK`", "moe_give_back", back / out, 1.05)

    few, most = (
        sum(of(layer.run(simulator), "moe_receive", "instructions"))
        for layer in (
            Layer(160, 256, experts, blocks=8, threads=256, receivers=1) for experts in (160, 1600)
        )
    )
    yield Check("PTX instructions, 1,600 experts over 160", "moe_receive", most / few, 1.2)
