"""The router on 32 to 128 ranks: every policy and wire format, with and without multicast."""

import unittest

import numpy as np
from support import CASES, SampleTest, gradients

SCALED = CASES / "grads_32_f16_scaled.npy"


class LargeDomains(SampleTest):
    def test_scaled_f16_matches_the_reference_by_unicast(self) -> None:
        self.assert_every_policy_and_wire(SCALED, multicast=False)

    def test_scaled_f16_matches_the_reference_by_multicast(self) -> None:
        self.assert_every_policy_and_wire(SCALED, multicast=True)

    def test_72_ranks_match_the_reference_by_unicast(self) -> None:
        np.save(self.input, gradients(72, 7))
        self.assert_every_policy_and_wire(self.input, multicast=False)

    def test_72_ranks_match_the_reference_by_multicast(self) -> None:
        np.save(self.input, gradients(72, 7))
        self.assert_every_policy_and_wire(self.input, multicast=True)

    def test_128_ranks_match_the_reference_by_unicast(self) -> None:
        np.save(self.input, gradients(128, 7))
        self.assert_every_policy_and_wire(self.input, multicast=False)

    def test_128_ranks_match_the_reference_by_multicast(self) -> None:
        np.save(self.input, gradients(128, 7))
        self.assert_every_policy_and_wire(self.input, multicast=True)


if __name__ == "__main__":
    unittest.main()
