"""Rounds of one hop need the first four assumptions beyond PTX, and no other."""

import os
import subprocess
import unittest

STOPPED = 70  # the simulator's own exit status


def stress(*flags, only="*"):
    command = [os.environ["SIM"], "--gpus", "2", "--seeds", "100", *flags]
    command += [os.environ["PROGRAM"], f"--gtest_filter={only}", "--gtest_brief=1"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


class Assumptions(unittest.TestCase):
    def assert_passes(self, run):
        self.assertEqual(run.returncode, 0, run.stdout[-2000:] + run.stderr)
        self.assertEqual(run.stdout.count("[  PASSED  ] 6 tests"), 100)

    def assert_goes_wrong(self, run):
        self.assertEqual(run.returncode, 1, run.stderr)
        self.assertIn("stress_test.cc", run.stdout)

    def test_the_kit_is_right_for_100_seeds(self):
        self.assert_passes(stress())

    def test_stores_must_wait_for_the_loads_they_depend_on(self):
        run = stress("--withdraw", "1")
        self.assertEqual(run.returncode, STOPPED, run.stderr)
        self.assertIn("a load was overwritten after a later store", run.stderr)

    def test_a_kernels_stores_must_land_before_the_next_kernel(self):
        self.assert_goes_wrong(stress("--withdraw", "2"))

    def test_multicast_ll_needs_vectors_that_tear_only_in_halves(self):
        self.assert_goes_wrong(stress("--withdraw", "3", only="*MulticastLl"))

    def test_rearming_needs_a_gpu_fence_that_lands_stores(self):
        self.assert_goes_wrong(stress("--withdraw", "4", only="*Sentinel"))

    def test_warp_atomics_need_not_land_together(self):
        self.assert_passes(stress("--withdraw", "5"))
