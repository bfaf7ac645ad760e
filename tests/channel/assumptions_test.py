"""Rounds of one hop need the first four assumptions beyond PTX, and no other."""

from simulator import STOPPED, CasesTest, run_cases

SEEDS = 100
CASES = 6


def stress(*flags, only="*"):
    return run_cases(only, "--gpus", 2, "--seeds", SEEDS, *flags)


class Assumptions(CasesTest):
    def test_the_kit_is_right_for_100_seeds(self):
        self.assert_passes(stress(), SEEDS, CASES)

    def test_stores_must_wait_for_the_loads_they_depend_on(self):
        run = stress("--withdraw", "1")
        self.assertEqual(run.returncode, STOPPED, run.stderr)
        self.assertIn("a load was overwritten after a later store", run.stderr)

    def test_a_kernels_stores_must_land_before_the_next_kernel(self):
        self.assert_fails_with(stress("--withdraw", "2"), "stress_test.cc")

    def test_multicast_ll_needs_vectors_that_tear_only_in_halves(self):
        self.assert_fails_with(stress("--withdraw", "3", only="*MulticastLl"), "stress_test.cc")

    def test_the_reset_to_the_sentinel_needs_a_gpu_fence_that_lands_stores(self):
        self.assert_fails_with(stress("--withdraw", "4", only="*Sentinel"), "stress_test.cc")

    def test_warp_atomics_need_not_land_together(self):
        self.assert_passes(stress("--withdraw", "5"), SEEDS, CASES)
