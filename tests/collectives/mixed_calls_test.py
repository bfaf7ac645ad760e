"""Mixed calls on one channel under many seeds: a third with a stall, a third with a death.

SLUICE_SEEDS is how many.
"""

import os
import random

from simulator import CasesTest, sim

SEEDS = int(os.environ.get("SLUICE_SEEDS", "45"))
FAULTS = ("", "--stall", "--die")


def command(seed):
    draw = random.Random(seed)
    ranks = 9 if seed % 10 == 0 else draw.choice((2, 3, 3, 4, 5))
    words = ["--gpus", ranks, "--seed", seed]
    if fault := FAULTS[seed % 3]:
        words += [fault, draw.randrange(ranks), "--at", int(2 ** draw.uniform(0, 11)) - 1]
    words += [os.environ["PROGRAM"], f"--gtest_random_seed={seed}", "--gtest_brief=1"]
    return [str(word) for word in words]


class MixedCalls(CasesTest):
    def test_every_seed_gives_right_results_or_names_the_dead(self):
        deaths = 0
        for seed in range(1, SEEDS + 1):
            words = command(seed)
            done = sim(*words, timeout=None)
            with self.subTest(" ".join(words)):
                self.assert_passes(done)
            deaths += "a death was survived" in done.stdout
        print(f"{SEEDS} seeds, {deaths} with a death in the middle of the calls")
        self.assertGreater(deaths, SEEDS / 6)
