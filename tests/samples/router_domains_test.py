"""The router on 32 to 128 ranks: every policy and wire format, with and without multicast."""

from support import SCALED, SampleTest


class LargeDomains(SampleTest):
    def test_scaled_f16_matches_the_reference_by_unicast(self) -> None:
        self.assert_every_policy_and_wire(SCALED, multicast=False)

    def test_scaled_f16_matches_the_reference_by_multicast(self) -> None:
        self.assert_every_policy_and_wire(SCALED, multicast=True)

    def test_72_and_128_ranks_match_the_reference_by_unicast(self) -> None:
        self.assert_ranks_match([72, 128], multicast=False)

    def test_72_and_128_ranks_match_the_reference_by_multicast(self) -> None:
        self.assert_ranks_match([72, 128], multicast=True)
