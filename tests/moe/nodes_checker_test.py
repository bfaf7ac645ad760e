"""MoE across nodes on each shape of machine, under many seeds, with a flaw, and with a death."""

import re

from simulator import CasesTest, run_cases

SHORT_RING = {"NCCL_GIN_PROXY_QUEUE_SIZE": "32"}  # NCCL's shortest default
ROW_BYTES = 2048


def run(cases, nodes, node_ranks, *flags, env=None):
    machine = ["--gpus", nodes * node_ranks, "--nodes", nodes, "--sms", 2]
    return run_cases(cases, *machine, *flags, env=env)


class Checker(CasesTest):
    def test_every_shape_passes_under_hostile_seeds(self):
        for nodes, node_ranks, seeds in [(2, 4, 4), (3, 2, 4), (8, 1, 2), (4, 8, 1)]:
            with self.subTest(nodes=nodes, node_ranks=node_ranks):
                done = run(
                    "Nodes.*", nodes, node_ranks, "--seed", 7, "--seeds", seeds, env=SHORT_RING
                )
                self.assert_passes(done, seeds, cases=7)

    def test_queued_calls_pass_60_seeds(self):
        self.assert_passes(run("Queued.*Sound", 2, 1, "--seeds", 60), 60)

    def test_a_rank_that_waits_for_no_acknowledgement_is_caught(self):
        done = run("Queued.*NoAcknowledgement", 2, 1, "--seeds", 60)
        self.assertRegex(done.stderr, r"seed \d+ failed")
        self.assertRegex(done.stdout, r"got .* want")

    def test_a_node_that_dies_is_named_and_fills_no_ring(self):
        for at in (0, 1, 25, 90, 200):
            with self.subTest(at=at):
                flags = ["--die-node", 1, "--at", at, "--seed", at + 1]
                self.assert_passes(run("Death.*", 3, 2, *flags, env=SHORT_RING))

    def test_the_network_carries_the_rows_that_it_must_and_under_a_tenth_more(self):
        launches, output = self.launches(run, "Traffic.*", 4, 2)
        wanted = re.findall(r"rows: (\d+) out, (\d+) back", output)
        self.assertEqual(len(wanted), 2)
        for way, kernel in enumerate(["Dispatch", "Finish"]):
            sent = [launch["network_bytes"] for launch in launches if kernel in launch["kernel"]]
            for call, rows in enumerate(wanted):
                ratio = sum(sent[8 * call : 8 * call + 8]) / (int(rows[way]) * ROW_BYTES)
                print(kernel, call, ratio)
                self.assertTrue(1 <= ratio <= 1.1, (kernel, call, ratio))
