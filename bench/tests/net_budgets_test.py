"""The budgets of sl_net_all_reduce in f16, with the default configuration and GIN back ends."""

import os
import re
import unittest
from itertools import groupby
from pathlib import Path

from counts import ARCHITECTURE, Record, Simulator
from first_poll import ADDS, marked_route

from tests.codegen.listing import kernels

KERNEL = "net_all_reduce"
PACK, TILE = 8, 8 * 256  # in elements


def launches(nodes: int, node_ranks: int, *counts: int) -> list[list[Record]]:
    """For each count, those of all ranks."""
    simulator = Simulator(Path(os.environ["SIM"]), Path(os.environ["DRIVER"]))
    _, records = simulator.report(
        nodes * node_ranks, ["--nodes", str(nodes)], [str(count) for count in counts]
    )
    sums = (record for record in records if record["kernel"] == KERNEL)
    return [list(step) for _, step in groupby(sums, lambda record: record["step"])]


def depths(nodes: int, node_ranks: int, *counts: int) -> list[set[tuple[int, int]]]:
    """For each count, the round trips and crossings that any rank has."""
    return [
        {(record["round_trips"], record["crossings"]) for record in call}
        for call in launches(nodes, node_ranks, *counts)
    ]


class Depths(unittest.TestCase):
    def test_a_small_message_is_no_deeper_on_more_nodes(self) -> None:
        for nodes, node_ranks in [(2, 8), (2, 2), (4, 2), (8, 2)]:
            with self.subTest(nodes=nodes, node_ranks=node_ranks):
                self.assertEqual(depths(nodes, node_ranks, PACK, TILE), [{(4, 6)}] * 2)

    def test_nodes_of_one_rank_have_only_the_proxys_crossings(self) -> None:
        self.assertEqual(depths(2, 1, PACK), [{(7, 4)}])

    def test_a_longer_message_is_relayed(self) -> None:
        self.assertEqual(depths(2, 2, TILE + 1), [{(9, 6)}])


class Traffic(unittest.TestCase):
    def test_a_rank_puts_the_whole_message_only_while_that_makes_at_most_64_kib(self) -> None:
        nodes, node_ranks, most = 17, 2, 1024
        whole, shared = (
            [record["network_bytes"] for record in call if record["gpu"] % node_ranks == 1]
            for call in launches(nodes, node_ranks, most, most + node_ranks * PACK)
        )
        extra = 16 + 8  # the signature and the signal
        self.assertEqual(whole, [(nodes - 1) * (most * 4 + extra)] * nodes)
        self.assertEqual(shared, [(nodes - 1) * ((most // node_ranks + PACK) * 4 + extra)] * nodes)


class Sass(unittest.TestCase):
    def setUp(self) -> None:
        self.kernel = kernels("net", ARCHITECTURE, "bench")[KERNEL]

    def test_a_block_of_512_threads_has_enough_registers(self) -> None:
        self.assertLessEqual(self.kernel.registers, 128)

    def test_the_instructions_to_the_first_send(self) -> None:
        """The path loads a pack and the channel's status, and stores the pack."""
        marks = [r"LDG\.E\.128 ", r"LDG\.E\.64\.STRONG\.SYS", r"STG\.E\.128\.STRONG\.SYS"]
        self.assertLessEqual(len(marked_route(self.kernel.code, marks)) - 1, 185)

    def test_the_sums_of_8_nodes_are_loaded_before_any_is_added(self) -> None:
        """The report cannot show this, since there independent loads always overlap."""
        runs = [0]
        for instruction in self.kernel.code:
            if instruction.is_branch or instruction.opcode in ADDS:
                runs.append(0)
            runs[-1] += bool(re.search(r"LDG\.E\.128 ", instruction.text))
        self.assertEqual(max(runs), 2 * 8)
