"""Mixed calls on one channel under many seeds: a third with a stall, a third with a death.

SLUICE_SEEDS is how many.
"""

import os
import random
import subprocess
import unittest

SEEDS = int(os.environ.get("SLUICE_SEEDS", "45"))
MISHAPS = ("", "--stall", "--die")


def command(seed):
    draw = random.Random(seed)
    ranks = 9 if seed % 10 == 0 else draw.choice((2, 3, 3, 4, 5))
    words = [os.environ["SIM"], "--gpus", ranks, "--seed", seed]
    if mishap := MISHAPS[seed % 3]:
        words += [mishap, draw.randrange(ranks), "--at", int(2 ** draw.uniform(0, 11)) - 1]
    words += [os.environ["PROGRAM"], f"--gtest_random_seed={seed}", "--gtest_brief=1"]
    return [str(word) for word in words]


class Hostile(unittest.TestCase):
    def test_every_seed_gives_right_results_or_names_the_dead(self):
        deaths = 0
        for seed in range(1, SEEDS + 1):
            words = command(seed)
            done = subprocess.run(words, capture_output=True, text=True, check=False)
            with self.subTest(" ".join(words)):
                self.assertEqual(done.returncode, 0, done.stdout[-2000:] + done.stderr)
                self.assertIn("[  PASSED  ] 1 test", done.stdout)
            deaths += "a death was survived" in done.stdout
        print(f"{SEEDS} seeds, {deaths} with a death in the middle of the calls")
        self.assertGreater(deaths, SEEDS / 6)
