"""The solver follows a single rank's iterations, and ends in a fault when a rank dies."""

import re

from support import SampleTest, launcher


class ConjugateGradient(SampleTest):
    name = "conjugate_gradient"

    def solve(self, ranks, size, **options):
        """Returns the rounds, the residual, and the largest gap to one rank's residuals."""
        text = self.sample("--ranks", ranks, "--size", size, **options).stdout
        found = re.search(r"(\d+) rounds.* residual (\S+) .*at most (\S+)", text, re.DOTALL)
        return int(found[1]), float(found[2]), float(found[3])

    def test_hundreds_of_rounds_agree_with_one_rank_to_rounding(self):
        rounds, residual, gap = self.solve(4, 36)
        self.assertGreater(rounds, 300)
        self.assertLess(residual, 2e-10)
        self.assertLess(gap, 1e-12)

    def test_bands_of_any_height_and_either_link_work(self):
        for ranks, size, gpus, sim in [
            (1, 2, 1, []),
            (3, 8, 1, []),
            (10, 10, 10, []),
            (3, 10, 3, ["--no-multicast"]),
        ]:
            with self.subTest(ranks=ranks, size=size):
                self.assertLess(self.solve(ranks, size, gpus=gpus, sim=sim)[1], 2e-10)

    def test_a_rank_that_stalls_for_good_is_named(self):
        self.needs_simulator("can stall a GPU")
        machine = launcher(3, "--stall", "1", "--at", "50", "--stall-ms", "600000")
        self.assert_fails(1, "nothing came from rank 1", "--ranks", 3, "--size", 8, on=machine)

    def test_bad_flags_give_status_2(self):
        self.assert_refused("even", "--size", 9)
        self.assert_refused("a row for each", "--size", 4)
        self.assert_refused("2 to 512", "--size", 514)
