"""The router on real gradients: every policy and wire format, with and without multicast."""

import json

import numpy as np
from cases import reference
from support import CLEAN, FAULTY, POLICIES, SCALED, WIRES, SampleTest


class RealGradients(SampleTest):
    def test_clean_and_faulty_f32_match_the_reference_by_unicast(self) -> None:
        for path in (CLEAN, FAULTY):
            self.assert_every_policy_and_wire(path, multicast=False)

    def test_clean_and_faulty_f32_match_the_reference_by_multicast(self) -> None:
        for path in (CLEAN, FAULTY):
            self.assert_every_policy_and_wire(path, multicast=True)

    def test_two_shot_matches_the_reference(self) -> None:
        for path, wire, cast in [
            (FAULTY, "ll", "on"),
            (FAULTY, "sentinel", "off"),
            (SCALED, "sentinel", "on"),
        ]:
            flags = ["--algo", "two-shot", "--wire", wire, "--multicast", cast]
            for policy in POLICIES:
                with self.subTest(path=path.name, wire=wire, policy=policy):
                    expected = reference.route(np.load(path), policy)
                    result = self.assert_routes(path, expected, *flags, "--policy", policy)
                    self.assertIn("two-shot", result.stderr)

    def test_telemetry_names_the_ranks_that_were_given_bad_values(self) -> None:
        telemetry = json.loads(self.sample("--in", FAULTY, "--json").stdout)
        self.assertEqual(telemetry["bad_per_rank"], [0, 0, 5, 0, 0, 2, 1, 0])

    def test_a_weighted_mean_in_bf16_matches_the_reference(self) -> None:
        weights = [0.1, 2.0, 0.3, -0.7, 1.5, 0.0, 1e-3, 3.0]
        self.assert_matches(np.load(FAULTY), "rank", weights=weights, mean=True, bf16=True)

    def test_loopback_matches_the_reference(self) -> None:
        self.needs_simulator("can be limited to one GPU")
        for policy in POLICIES:
            expected = reference.route(np.load(FAULTY), policy)
            for wire in WIRES:
                with self.subTest(policy=policy, wire=wire):
                    flags = ["--policy", policy, "--wire", wire]
                    result = self.assert_routes(FAULTY, expected, *flags, gpus=1)
                    self.assertIn("loopback on one GPU, unicast", result.stderr)
