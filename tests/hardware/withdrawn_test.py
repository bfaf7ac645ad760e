"""The litmus kernels and the soak pass on the simulator, and fail without what they need."""

import re
import time

from simulator import STOPPED, CasesTest, run_cases

OVERTAKEN = "a load was overwritten after a later store"


def run(only, *flags, gpus=2, milliseconds=0):
    """With no time, a case runs one batch, and so the seed decides all."""
    environment = {"SLUICE_CASE_MS": str(milliseconds)}
    return run_cases(only, "--gpus", gpus, "--sms", 1, *flags, env=environment)


def tallies(done):
    return [tuple(map(int, t)) for t in re.findall(r"tally: (\d+) wrong of (\d+)", done.stdout)]


class Hardware(CasesTest):
    def assert_finds_wrong_values(self, assumption, cases, links):
        for case in cases:
            for link in links:
                with self.subTest(case=case, link=link):
                    done = run(f"*.{case}*/{link}", "--withdraw", assumption, "--seeds", 5)
                    self.assert_fails_with(done, "[  FAILED  ]")
                    self.assertGreater(tallies(done)[-1][0], 0)

    def test_the_litmus_kernels_pass_on_a_ring_of_three(self):
        self.assert_passes(run("*Assumption*", gpus=3), cases=15)

    def test_the_soak_passes_across_gpus(self):
        self.assert_passes(run("*Soak*cast"), cases=8)

    def test_1_is_reported(self):
        for link in ["Unicast", "Loopback"]:
            done = run(f"*.1*/{link}", "--withdraw", 1)
            self.assertEqual(done.returncode, STOPPED, done.stderr)
            self.assertIn(OVERTAKEN, done.stderr)

    def test_2_loses_stores_between_kernels(self):
        cases = ["2*NextKernel", "2*Pdl"]
        self.assert_finds_wrong_values(2, cases, ["Multicast", "Unicast", "Loopback"])

    def test_3_tears_a_half(self):
        self.assert_finds_wrong_values(3, ["3"], ["Multicast", "Unicast", "Loopback"])

    def test_4_lets_the_reset_land_last(self):
        self.assert_finds_wrong_values(4, ["4"], ["Multicast", "Unicast"])

    def test_5_lands_the_counter_first(self):
        self.assert_finds_wrong_values(5, ["5"], ["Unicast", "Loopback"])

    def test_a_litmus_kernel_holds_without_3_4_or_5_unless_it_tests_that(self):
        for assumption in [3, 4, 5]:
            with self.subTest(assumption):
                done = run(f"*Assumption*/Unicast-*.{assumption}*", "--withdraw", assumption)
                self.assert_passes(done, cases=5)

    def test_a_partner_that_stalls_ends_the_case(self):
        done = run("*.3*/Unicast", "--stall", 1, "--at", 100, "--stall-ms", 86400000)
        self.assert_fails_with(done, "threads gave up waiting")

    def test_the_soak_finds_torn_packs(self):
        self.assert_finds_wrong_values(3, ["LlRounds"], ["Multicast"])

    def test_the_soak_finds_a_reset_that_lands_late(self):
        done = run("*.SentinelRounds/Unicast", "--withdraw", 4, "--seeds", 20)
        self.assert_fails_with(done, "the wait passed its deadline")

    def test_the_soak_of_tiles_ends_with_the_channels_fault(self):
        for case in ["OneShotTiles", "TwoShotRouter"]:
            done = run(f"*.{case}/Unicast", "--stall", 1, "--at", 100, "--stall-ms", 86400000)
            self.assert_fails_with(done, "the wait passed its deadline")

    def test_a_case_goes_on_for_its_time(self):
        ((_, once),) = tallies(run("*.3*/Unicast"))
        start = time.monotonic()
        ((_, checked),) = tallies(run("*.3*/Unicast", milliseconds=1000))
        self.assertGreaterEqual(time.monotonic() - start, 1)
        self.assertGreater(checked, once)

    def test_a_bad_time_is_refused(self):
        self.assert_fails_with(run("*.3*/Unicast", milliseconds="2s"), "takes a whole number")
