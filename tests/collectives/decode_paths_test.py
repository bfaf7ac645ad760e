"""The critical path and the traffic of the attention merge, as the simulator counts them."""

from simulator import CasesTest, run_cases

RANKS = 8
HEADS = 3 * 2  # that each rank gets, over all tokens
HEAD_BYTES = 128 * 2 + 16  # its values, and a pack for the log-sum-exp
HEADER_BYTES = 8


class Paths(CasesTest):
    def test_a_planned_merge_takes_one_crossing_and_one_more_pack_for_each_head(self):
        launches, _ = self.launches(run_cases, "MergePlanned.*", "--gpus", RANKS)
        for kernel, copies in [("MergeToAll", 1), ("MergeToOwners", RANKS - 1)]:
            with self.subTest(kernel):
                merges = [launch for launch in launches if kernel in launch["kernel"]]
                paths = [(merge["round_trips"], merge["crossings"]) for merge in merges]
                self.assertEqual(paths, [(2, 1)] * RANKS)
                sent = {merge["bytes_sent"] for merge in merges}
                self.assertEqual(sent, {copies * HEADS * HEAD_BYTES + HEADER_BYTES})
