"""The sequence-parallel norm's bytes, and its protocol under more seeds and a GPU that dies."""

from simulator import CasesTest, run_cases


class SequenceParallel(CasesTest):
    def test_the_second_hop_has_half_the_bytes_of_the_first(self):
        ranks, row_bytes = 8, 2048 * 2  # each rank owns one token
        launches, _ = self.launches(run_cases, "*Traffic", "--gpus", ranks, "--orderly")

        # A hop of bf16, and then a header of 8 bytes to each peer.
        hop, headers = (ranks - 1) * row_bytes, (ranks - 1) * 8
        for kernel, second_hop in (("RunAllReduce", 1), ("RunSequenceParallel", 17 / 32)):
            sent = [launch["bytes_sent"] for launch in launches if kernel in launch["kernel"]]
            self.assertEqual(sent, [hop + second_hop * hop + headers] * ranks, kernel)

    def test_slots_are_reused_safely_under_more_seeds(self):
        done = run_cases("*/UnicastSentinel", "--gpus", 2, "--seed", 3, "--seeds", 4)
        self.assert_passes(done, seeds=4)

    def test_a_gpu_that_dies_in_either_hop_is_named_and_survived(self):
        for at in (1, 150, 500, 800):
            with self.subTest(at=at):
                flags = ["--gpus", 3, "--die", 1, "--at", at, "--seed", at]
                self.assert_passes(run_cases("*Death", *flags))
