"""Runs the cases that need a machine of their own: flawed code, a node that dies, and counts."""

from simulator import CasesTest, run_cases

# NCCL's shortest default ring.
SHORT_RING = {"NCCL_GIN_PROXY_QUEUE_SIZE": "32"}


def run(case, nodes, node_ranks, *flags, env=None):
    machine = ["--gpus", nodes * node_ranks, "--nodes", nodes]
    return run_cases(f"*{case}*", *machine, *flags, env=env)


class Checker(CasesTest):
    def assert_caught(self, flaw):
        done = run(f"Flawed.{flaw}", 3, 1, "--seeds", 50)
        self.assert_fails_with(done, "has a wrong row")

    def test_sound_hops_pass_50_seeds(self):
        self.assert_passes(run("Flawed.None", 3, 1, "--seeds", 50), 50)

    def test_a_source_that_is_refilled_with_no_flush_is_caught(self):
        self.assert_caught("NoFlush")

    def test_a_sender_that_waits_for_no_acknowledgement_is_caught(self):
        self.assert_caught("NoAcknowledgement")

    def test_a_receiver_that_acknowledges_before_it_has_read_is_caught(self):
        self.assert_caught("EarlyAcknowledgement")

    def test_queued_sums_are_right_for_20_seeds(self):
        self.assert_passes(run("QueuedCalls", 3, 2, "--seeds", 20), 20)

    def test_one_shot_and_two_shot_take_turns_for_20_seeds(self):
        self.assert_passes(run("TakeTurns", 3, 2, "--seeds", 20), 20)

    def test_nodes_past_a_batch_or_a_blocks_threads_are_added_and_compared(self):
        for case in ("TakeTurns", "EveryOperation", "AGraphReplays", "AnotherCall"):
            with self.subTest(case=case):
                self.assert_passes(run(case, 11, 1))

    def test_a_node_that_dies_is_named_and_fills_no_ring(self):
        for at in (0, 1, 30, 170, 400, 700):
            with self.subTest(at=at):
                flags = ["--die-node", 1, "--at", at, "--seed", at + 1]
                self.assert_passes(run("Death", 3, 2, *flags, env=SHORT_RING))

    def test_a_node_that_dies_in_one_shot_is_named_and_fills_no_ring(self):
        for at in (0, 7, 30, 170):
            with self.subTest(at=at):
                flags = ["--die-node", 1, "--at", at, "--seed", at + 1]
                self.assert_passes(run("DeadInOneShot", 3, 2, *flags, env=SHORT_RING))

    def test_a_node_that_stalls_for_less_than_the_deadline_changes_no_result(self):
        for at in (3, 90):
            flags = ["--stall-node", 1, "--stall-ms", 1000, "--at", at]
            self.assert_passes(run("QueuedCalls", 3, 2, *flags))

    def test_links_beyond_the_contexts_are_refused(self):
        self.assert_passes(run("FewContexts", 2, 1, env={"NCCL_GIN_NCONTEXTS": "1"}))

    def test_only_the_router_stops_at_128_ranks(self):
        self.assert_passes(run("ManyRanks", 17, 8))

    def test_each_rank_sends_its_shard_in_fp32_once_to_each_other_node(self):
        nodes, node_ranks, count = 3, 4, 20011
        launches, _ = self.launches(run, "Traffic", nodes, node_ranks)
        sums = [launch for launch in launches if "SumF16" in launch["kernel"]]
        self.assertEqual(len(sums), nodes * node_ranks)
        ideal = (nodes - 1) * count / node_ranks * 4
        for launch in sums:
            # Each of a rank's three tiles starts with a signature, and tile 0 with the arguments.
            headers = (nodes - 1) * (3 * 16 + 128 * (launch["gpu"] % node_ranks == 0))
            self.assertAlmostEqual((launch["network_bytes"] - headers) / ideal, 1, delta=0.01)
