"""The all-reduce sample's traffic, as the simulator counts it, is what the manual says."""

import itertools
import json
import unittest

from support import SIMULATOR, SampleTest


@unittest.skipUnless(SIMULATOR, "only the simulator counts traffic")
class Traffic(SampleTest):
    name = "all_reduce"
    SIZE = 63 * 1024  # whole tiles on 72 ranks, where a ragged one would burden its roots

    def launches(self, ranks, *flags):
        report = self.directory / "report.json"
        flags = ["--ranks", ranks, "--count", self.SIZE // 4, *flags]
        self.sample(*flags, gpus=ranks, sim=["--report", str(report)])
        launches = [r for r in json.loads(report.read_text()) if "work" in r["kernel"]]
        self.assertEqual(len(launches), ranks)
        return launches

    def assert_sends(self, ranks, multiple, *flags):
        with self.subTest(ranks=ranks, flags=flags):
            for launch in self.launches(ranks, *flags):
                self.assertAlmostEqual(launch["bytes_sent"] / (multiple * self.SIZE), 1, delta=0.05)

    def test_each_rank_sends_what_the_manual_says(self):
        for (wire, factor), ranks in itertools.product((("sentinel", 1), ("ll", 2)), (3, 8)):
            for algo, unicast in (("one-shot", ranks - 1), ("two-shot", 2 * (ranks - 1) / ranks)):
                flags = ["--algo", algo, "--wire", wire, "--multicast"]
                self.assert_sends(ranks, factor * unicast, *flags, "off")
                self.assert_sends(ranks, factor, *flags, "on")

    def test_two_shot_is_balanced_on_72_ranks_and_over_several_passes(self):
        self.assert_sends(72, 2 * 71 / 72, "--algo", "two-shot", "--multicast", "off")
        self.assert_sends(5, 2 * 4 / 5, "--algo", "two-shot", "--multicast", "off", "--lanes", 300)

    def test_atomic_and_in_switch_send_what_the_manual_says(self):
        self.assert_sends(4, 32 / 31 * 2 * 3 / 4, "--algo", "atomic", "--multicast", "off")
        self.assert_sends(4, 32 / 31, "--algo", "atomic")
        self.assert_sends(4, 1 / 4, "--algo", "switch")
