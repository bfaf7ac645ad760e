"""Runs fault_injection_test.cc while a GPU dies or stalls, and with each assumption withdrawn."""

from simulator import CasesTest, run_cases

DEADLINE_MS = 2000

# What a rank stores on each of its two peers in three calls of 2, 1 and 1 tokens: a count, and for
# each token 3 entries, 2 packs out and 2 packs back; the last call also erases 3 entries.
STORES = 2 * (3 + 4 * 7 + 3)


def run(case, seeds, *flags):
    return run_cases(f"*{case}*", "--gpus", 3, "--seeds", seeds, *flags)


class FaultInjection(CasesTest):
    def assert_case_passes(self, case, seeds, *flags):
        self.assert_passes(run(case, seeds, *flags), seeds)

    def test_two_ranks_survive_the_death_of_a_third_at_any_of_its_stores(self):
        for at in range(STORES):
            with self.subTest(at=at):
                self.assert_case_passes(
                    "ADeadRank", 1, "--seed", at + 1, "--die", at % 3, "--at", at
                )

    def test_a_stall_shorter_than_the_deadline_changes_no_result(self):
        for at in range(0, STORES, 5):
            with self.subTest(at=at):
                flags = ["--stall", 1, "--stall-ms", DEADLINE_MS // 2, "--at", at]
                self.assert_case_passes("AStall", 1, "--seed", at + 1, *flags)

    def test_a_stall_longer_than_the_deadline_is_a_fault(self):
        done = run("AStall", 1, "--stall", 1, "--stall-ms", DEADLINE_MS * 5 // 4)
        self.assert_fails_with(done, "nothing came from rank 1")

    def test_sparse_calls_are_right_for_100_seeds(self):
        self.assert_case_passes("Stress", 100)

    def test_a_kernels_stores_must_land_before_the_next_kernel(self):
        done = run("Stress", 100, "--withdraw", 2)
        self.assert_fails_with(done, "fault_injection_test.cc")

    def test_assumptions_3_to_5_are_not_needed(self):
        # Without assumption 1 the simulator reports any load that a store overtakes, even one whose
        # value is discarded. The receive has two: an entry past the count, and its own state.
        for assumption in (3, 4, 5):
            with self.subTest(assumption=assumption):
                self.assert_case_passes("Stress", 20, "--withdraw", assumption)
