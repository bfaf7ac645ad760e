"""The masked all-reduce sample leaves its NaN out of the sum."""

import unittest

from support import SIMULATOR, Result, SampleTest, launcher, program


class MaskedAllReduce(SampleTest):
    def all_reduce(self, machine: list[str], *flags: object) -> Result:
        return self.execute([*machine, program("masked_all_reduce"), *flags])

    def needs_nccl(self, ranks: int) -> None:
        """--ranks takes no loopback. The router finds out whether this machine would need it."""
        if not SIMULATOR and "NCCL" not in self.router("--ranks", ranks, "--count", 1).stdout:
            self.skipTest(f"this machine has no NCCL over {ranks} GPUs")

    def assert_sums(self, result: Result, ranks: int) -> None:
        self.assertEqual(result.returncode, 0, result.stderr)
        without_the_last = sum(rank + 5 for rank in range(ranks - 1))
        self.assertIn(f"element 5 sums to {without_the_last} without", result.stdout)
        self.assertIn(f"; 0 of {ranks * 1024} sums are wrong", result.stdout)

    def test_one_rank_turns_its_nan_into_zero(self) -> None:
        self.needs_nccl(1)
        self.assert_sums(self.all_reduce(launcher(8), "--ranks", 1), 1)

    def test_several_ranks_sum_around_the_nan(self) -> None:
        for ranks in (2, 3, 8, 9):
            with self.subTest(ranks=ranks):
                self.needs_nccl(ranks)
                self.assert_sums(self.all_reduce(launcher(9), f"--ranks={ranks}"), ranks)

    def test_it_takes_every_gpu_and_multicast_where_there_is_any(self) -> None:
        self.needs_simulator("can be any machine")
        for flags, cast in [([], "multicast"), (["--no-multicast"], "unicast")]:
            with self.subTest(cast=cast):
                result = self.all_reduce(launcher(4, *flags))
                self.assert_sums(result, 4)
                self.assertIn(f"4 ranks, {cast}:", result.stdout)

    def test_more_ranks_than_gpus_fail_with_the_cause(self) -> None:
        self.needs_simulator("can be any machine")
        result = self.all_reduce(launcher(2), "--ranks", 3)
        self.assertEqual(result.returncode, 1)
        self.assertIn("each rank needs a GPU", result.stderr)

    def test_bad_flags_give_status_2_and_the_cause(self) -> None:
        for flags, cause in [
            (["--rank", "2"], "--rank: unknown flag"),
            (["--ranks"], "1 to 128"),
            (["--ranks", "0"], "1 to 128"),
            (["--ranks", "129"], "1 to 128"),
            (["--ranks", "2x"], "1 to 128"),
        ]:
            with self.subTest(flags=flags):
                result = self.all_reduce([], *flags)
                self.assertEqual(result.returncode, 2)
                self.assertIn(cause, result.stderr)

    def test_help_needs_no_gpu(self) -> None:
        result = self.all_reduce([], "--help")
        self.assertEqual(result.returncode, 0)
        self.assertIn("--ranks N", result.stdout)


if __name__ == "__main__":
    unittest.main()
