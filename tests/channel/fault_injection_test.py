"""Runs fault_injection_test.cc while a GPU dies or stalls before, during and after its sends."""

import itertools

from simulator import CasesTest, run_cases

PACKS_PER_LAUNCH = 6
LAUNCHES = 2
DEADLINE_MS = 2000
CHANNELS = list(itertools.product(("Multicast", "Unicast"), ("Sentinel", "Ll")))


def points(gpus, link, wire):
    """Numbers of stores: none, part of a pack, whole packs, a whole launch, and all but one."""
    pack = (gpus - 1 if link == "Unicast" else 1) * (2 if wire == "Ll" else 1)
    launch = PACKS_PER_LAUNCH * pack
    return sorted({0, 1, 2 * pack, 3 * pack + 1, launch - 1, launch, LAUNCHES * launch - 1})


def run(case, gpus, link, wire, seeds, *flags):
    return run_cases(f"*{case}*/{link}{wire}", "--gpus", gpus, "--seeds", seeds, *flags)


class FaultInjection(CasesTest):
    def assert_passes_at_every_point(self, case, gpus, seeds, *flags):
        for link, wire in CHANNELS:
            for at in points(gpus, link, wire):
                with self.subTest(link=link, wire=wire, at=at):
                    done = run(
                        case, gpus, link, wire, seeds, "--seed", 10 * at + 1, "--at", at, *flags
                    )
                    self.assert_passes(done, seeds)

    def test_two_ranks_survive_the_death_of_a_third(self):
        self.assert_passes_at_every_point("ADeadRank", 3, 4, "--die", 1)

    def test_nine_ranks_survive_a_death_in_the_first_batch(self):
        self.assert_passes_at_every_point("ADeadRank", 10, 1, "--die", 0)

    def test_nine_ranks_survive_a_death_in_the_second_batch(self):
        self.assert_passes_at_every_point("ADeadRank", 10, 1, "--die", 9)

    def test_a_stall_shorter_than_the_deadline_changes_no_result(self):
        self.assert_passes_at_every_point(
            "AStall", 3, 2, "--stall", 1, "--stall-ms", DEADLINE_MS // 2
        )

    def test_a_stall_longer_than_the_deadline_is_a_fault(self):
        for link, wire in CHANNELS:
            done = run("AStall", 3, link, wire, 1, "--stall", 1, "--stall-ms", DEADLINE_MS * 5 // 4)
            self.assert_fails_with(done, "nothing came from rank 1")
