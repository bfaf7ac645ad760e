"""The router at every size of team and message."""

from itertools import product

import numpy as np
from cases import reference
from support import POLICIES, WIRES, SampleTest, gradients, launcher


class Ranks(SampleTest):
    def test_1_to_8_ranks_match_the_reference_by_unicast(self) -> None:
        self.assert_ranks_match([1, 2, 3, 8], multicast=False)

    def test_2_to_8_ranks_match_the_reference_by_multicast(self) -> None:
        self.assert_ranks_match([2, 3, 8], multicast=True)

    def test_32_ranks_match_the_reference_by_unicast(self) -> None:
        self.assert_ranks_match([32], multicast=False)

    def test_32_ranks_match_the_reference_by_multicast(self) -> None:
        self.assert_ranks_match([32], multicast=True)

    def test_each_of_128_ranks_has_its_own_weight(self) -> None:
        weights = [1 + rank / 7 for rank in range(128)]
        self.assert_matches(gradients(128, 5), "rank", weights=weights, mean=True)


class Counts(SampleTest):
    def assert_counts_match(self, counts: list[int], *flags: object) -> None:
        for count, dtype, policy, wire in product(
            counts, (np.float32, np.float16), POLICIES, WIRES
        ):
            with self.subTest(count=count, dtype=dtype, policy=policy, wire=wire):
                self.assert_matches(gradients(3, count, dtype), policy, "--wire", wire, *flags)

    def test_0_1_and_odd_counts_match_the_reference_by_unicast(self) -> None:
        self.assert_counts_match([0, 1, 3, 1031], "--multicast", "off")

    def test_0_1_and_odd_counts_match_the_reference_by_multicast(self) -> None:
        self.assert_counts_match([0, 1, 3, 1031], "--multicast", "on")

    def test_more_than_the_channel_holds_matches_by_unicast(self) -> None:
        self.assert_counts_match([1203], "--lanes", 5, "--multicast", "off")

    def test_more_than_the_channel_holds_matches_by_multicast(self) -> None:
        self.assert_counts_match([1203], "--lanes", 5, "--multicast", "on")

    def test_one_good_element_is_summed(self) -> None:
        for policy in POLICIES:
            with self.subTest(policy=policy):
                telemetry = self.assert_matches(gradients(3, 1, bad=False), policy)
                self.assertEqual(telemetry["integrity"], 1)

    def test_one_tile_carries_a_whole_message(self) -> None:
        for wire in WIRES:
            with self.subTest(wire=wire):
                self.assert_matches(gradients(9, 161), "rank", "--lanes", 1, "--wire", wire)

    def test_spare_lanes_change_nothing(self) -> None:
        self.assert_matches(gradients(3, 9), "value", "--lanes", 1000)


class Machines(SampleTest):
    def setUp(self) -> None:
        super().setUp()
        self.needs_simulator("can be any machine")

    def test_multicast_is_used_unasked_where_it_exists(self) -> None:
        self.assertIn(", multicast,", self.sample("--count", 9).stdout)

    def test_a_machine_without_multicast_falls_back_to_unicast(self) -> None:
        self.assertIn(", unicast,", self.sample("--count", 9, sim=["--no-multicast"]).stdout)

    def test_up_to_32_ranks_share_one_gpu(self) -> None:
        for ranks in (2, 3, 32):
            with self.subTest(ranks=ranks):
                x = gradients(ranks, 37)
                np.save(self.input, x)
                flags = ["--policy", "rank", "--lanes", 4]
                result = self.assert_routes(self.input, reference.route(x, "rank"), *flags, gpus=1)
                self.assertIn("loopback on one GPU", result.stderr)

    def test_the_result_does_not_depend_on_the_schedule(self) -> None:
        for seed in range(1, 6):
            for wire in WIRES:
                with self.subTest(seed=seed, wire=wire):
                    flags = ["--lanes", 3, "--wire", wire]
                    self.assert_matches(
                        gradients(5, 550), "rank", *flags, sim=["--seed", str(seed)]
                    )

    def test_what_the_machine_cannot_run_fails_and_keeps_the_old_output(self) -> None:
        self.output.write_text("old")
        for machine, flags, cause in [
            (launcher(1), ["--ranks", "33"], "at most 32 ranks"),
            (launcher(1), ["--multicast", "on"], "loopback has no multicast"),
            (launcher(8, "--no-multicast"), ["--multicast", "on"], "has no multicast"),
        ]:
            with self.subTest(cause=cause):
                result = self.assert_fails(1, cause, *flags, "--out", self.output, on=machine)
                self.assertRegex(result.stderr, f"cannot run here: .*{cause}")
                self.assertEqual(self.output.read_text(), "old")
