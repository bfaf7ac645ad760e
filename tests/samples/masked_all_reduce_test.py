"""The masked all-reduce sample leaves its NaN out of the sum."""

from support import SIMULATOR, Result, SampleTest, launcher


class MaskedAllReduce(SampleTest):
    name = "masked_all_reduce"

    def needs_nccl(self, ranks: int) -> None:
        """--ranks takes no loopback. The router finds out whether this machine would need it."""
        flags = ["--ranks", ranks, "--count", 1]
        if not SIMULATOR and "NCCL" not in self.sample(*flags, name="ingress_router").stdout:
            self.skipTest(f"this machine has no NCCL over {ranks} GPUs")

    def assert_sums(self, result: Result, ranks: int) -> None:
        without_the_last = sum(rank + 5 for rank in range(ranks - 1))
        self.assertIn(f"element 5 sums to {without_the_last} without", result.stdout)
        self.assertIn(f"; 0 of {ranks * 1024} sums are wrong", result.stdout)

    def test_one_rank_turns_its_nan_into_zero(self) -> None:
        self.needs_nccl(1)
        self.assert_sums(self.sample("--ranks", 1), 1)

    def test_several_ranks_sum_around_the_nan(self) -> None:
        for ranks in (2, 3, 8, 9):
            with self.subTest(ranks=ranks):
                self.needs_nccl(ranks)
                self.assert_sums(self.sample(f"--ranks={ranks}", gpus=9), ranks)

    def test_it_takes_every_gpu_and_multicast_where_there_is_any(self) -> None:
        self.needs_simulator("can be any machine")
        for flags, cast in [([], "multicast"), (["--no-multicast"], "unicast")]:
            with self.subTest(cast=cast):
                result = self.sample(gpus=4, sim=flags)
                self.assert_sums(result, 4)
                self.assertIn(f"4 ranks, {cast}:", result.stdout)

    def test_more_ranks_than_gpus_fail_with_the_cause(self) -> None:
        self.needs_simulator("can be any machine")
        self.assert_fails(1, "each rank needs a GPU", "--ranks", 3, on=launcher(2))

    def test_bad_flags_give_status_2_and_the_cause(self) -> None:
        self.assert_refused("--rank: unknown flag", "--rank", 2)
        self.assert_refused("1 to 128", "--ranks")
        for ranks in (0, 129, "2x"):
            self.assert_refused("1 to 128", "--ranks", ranks)
