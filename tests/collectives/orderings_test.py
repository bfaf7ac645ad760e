"""The protocols of two hops under many seeds, with a GPU that dies, and without an assumption."""

from simulator import CasesTest, run_cases

DEATH_CASES = 8


def run(only, seeds, *flags):
    return run_cases(only, "--gpus", 3, "--seeds", seeds, *flags)


class Orderings(CasesTest):
    def test_they_are_right_for_many_seeds(self):
        self.assert_passes(run("*Stress*", 40), seeds=40, cases=4)

    def test_only_the_atomic_sum_needs_a_lines_atomics_to_land_together(self):
        done = run("*Stress.Atomic*", 100, "--withdraw", 5)
        self.assert_fails_with(done, "is wrong")
        self.assert_passes(run("*Stress.TwoShot*", 5, "--withdraw", 5), seeds=5, cases=2)

    def test_a_death_at_any_point_leaves_no_partial_sum(self):
        for case in range(DEATH_CASES):
            stores = [0, 3, 8, 13, 16, 20, 24, 27] if case % 4 == 2 else range(7)
            for at in stores:
                with self.subTest(case=case, at=at):
                    flags = ["--die", at % 3, "--at", at, "--seed", 10 * at + case + 1]
                    self.assert_passes(run(f"*Death*/{case}", 1, *flags))
