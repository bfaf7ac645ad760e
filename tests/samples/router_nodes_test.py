"""The router across nodes, with GIN and without."""

import os

import numpy as np
from cases import reference
from support import FAULTY, POLICIES, SCALED, SIMULATOR, SampleTest, gradients, launcher, program


def two_level(x, nodes, policy, weights=None, mean=False):
    """The result in the documented order: the ranks of each node, then the nodes."""
    values = x.reshape(len(x), -1).astype(np.float32)
    scale = np.asarray(weights or [1] * len(x), np.float32)
    with np.errstate(all="ignore"):
        limit = np.float32(np.finfo(x.dtype).max) * np.float32(0.1)
        keep = reference.kept(~(np.abs(values) <= limit), policy)
        sums = np.zeros((nodes, 2, values.shape[1]), np.float32)
        for r, (total, weight) in enumerate(sums[r * nodes // len(x)] for r in range(len(x))):
            total[:] = np.where(keep[r], reference.fma(scale[r], values[r], total), total)
            weight += np.where(keep[r], scale[r], np.float32(0))
        total, weight = np.add.accumulate(sums)[-1]
        out = (np.where(weight != 0, total / weight, 0) if mean else total).astype(x.dtype)
    return np.where(np.isfinite(out), out, 0).reshape(x.shape[1:])


class AcrossNodes(SampleTest):
    def setUp(self):
        super().setUp()
        self.needs_simulator("gives one process several nodes")
        self.seed = 0

    def machine(self, nodes, *flags):
        self.seed += 1
        return ["--nodes", str(nodes), "--seed", str(self.seed), *flags]

    def assert_across(self, x, nodes, policy, *flags, weights=None, mean=False, gin=True):
        """Every rank has the reference's telemetry, and its output to rounding: with GIN, exactly
        that of the two-level order."""
        np.save(self.input, x)
        flags = ["--nodes", nodes, "--policy", policy, *flags, *(["--mean"] if mean else [])]
        flags += ["--weights", ",".join(map(repr, weights))] if weights else []
        flags += ["--in", self.input, "--out", self.output, "--json"]
        sim = self.machine(nodes, *([] if gin else ["--no-gin"]))
        result = self.sample(*flags, gpus=len(x), sim=sim)

        flat, telemetry = reference.route(x, policy, weights, mean)
        self.assert_telemetry(result, telemetry)
        got = np.load(self.output)[0]
        self.assert_output(
            self.output, len(x), two_level(x, nodes, policy, weights, mean) if gin else got
        )
        sizes = reference.route(np.abs(x), policy, weights, mean)[0].astype(np.float64)
        slack = len(x) * 2.0**-23 * sizes + np.spacing(np.abs(flat))
        self.assertTrue(np.all(np.abs(got.astype(np.float64) - flat) <= slack))
        self.assertIn("joined by GIN" if gin else "joined by ncclAllReduce", result.stderr)
        self.assertEqual("NCCL has no GPU-initiated networking" in result.stderr, not gin)

    def test_real_gradients_on_4_nodes_of_8(self):
        for policy in POLICIES:
            with self.subTest(policy):
                self.assert_across(np.load(SCALED), 4, policy)

    def test_real_gradients_on_4_nodes_of_8_without_gin(self):
        self.assert_across(np.load(SCALED), 4, "element", gin=False)

    def test_every_policy_on_other_shapes_with_gin_and_without(self):
        shapes = [
            (np.load(FAULTY), 2, ["--multicast", "off"]),
            (gradients(6, 301, np.float16), 3, ["--wire", "ll"]),
            (gradients(8, 1100), 8, ["--lanes", 1]),
        ]
        for x, nodes, flags in shapes:
            for policy in POLICIES:
                for gin in (True, False):
                    with self.subTest(nodes=nodes, policy=policy, gin=gin):
                        self.assert_across(x, nodes, policy, *flags, gin=gin)

    def test_a_weighted_mean_divides_by_what_every_node_kept(self):
        weights = [0.1, 2.0, 0.3, 0.0, 1.5, 3.0]
        for policy in ("value", "element", "rank"):
            for gin in (True, False):
                with self.subTest(policy=policy, gin=gin):
                    x = gradients(6, 77, np.float16)
                    self.assert_across(x, 3, policy, weights=weights, mean=True, gin=gin)

    def test_clean_input_passes_policy_all_and_empty_input_passes_too(self):
        for gin in (True, False):
            self.assert_across(gradients(4, 50, bad=False), 2, "all", gin=gin)
            self.assert_across(gradients(4, 0), 2, "rank", gin=gin)

    def test_an_overflow_is_counted_once_and_is_no_bad_value(self):
        x = np.ones((4, 9), np.float32)
        x[:, 3] = 3e37
        x[:, 5] = [3e37, 3e37, -3e37, 0]  # The nodes' sums are opposite infinities.
        for gin in (True, False):
            self.assert_across(x, 2, "element", weights=[64.0] * 4, gin=gin)

    def test_it_checks_its_own_bf16_data(self):
        flags = ["--ranks", 6, "--nodes", 3, "--count", 500, "--dtype", "bf16", "--mean"]
        for sim, claim in [([], "bit for bit"), (["--no-gin"], "to rounding")]:
            result = self.sample(*flags, gpus=6, sim=self.machine(3, "--arch", "80", *sim))
            self.assertIn(f"match the host's reference {claim}", result.stdout)

    def fails(self, status, cause, *flags, sim=()):
        self.assert_fails(status, cause, "--out", self.output, *flags, on=launcher(8, *sim))

    def test_a_dead_node_is_named(self):
        sim = self.machine(4, "--die-node", "2", "--at", "5")
        self.fails(1, "nothing came from node 2", "--nodes", 4, "--count", 64, sim=sim)

    def test_nodes_that_do_not_fit_the_ranks_or_the_machine_are_refused(self):
        self.fails(2, "--nodes 3 does not divide the 8 ranks", "--nodes", 3)
        self.fails(2, "--nodes", "--nodes", 0)
        self.fails(2, "always two-shot", "--nodes", 2, "--algo", "one-shot")
        self.fails(1, "this machine has 8 on each", "--nodes", 2)
        self.fails(1, "this machine has 2 on each", "--nodes", 2, sim=self.machine(4))

    def test_the_launcher_gives_the_simulator_the_nodes(self):
        script = os.environ.get("SLUICE_RUN_SAMPLE") or self.skipTest("needs the launcher script")
        command = [os.path.abspath(script), os.path.abspath(SIMULATOR), program(self.name), 128]
        env = os.environ | {"SLUICE_SIMULATE": "1", "BUILD_WORKING_DIRECTORY": str(self.directory)}
        np.save(self.input, gradients(6, 5))
        for flags, status, text in [
            (["--in", "in.npy", "--nodes", 3], 0, "3 nodes of 2"),
            (["--nodes=2", "--ranks=4", "--count=5"], 0, "2 nodes of 2"),
            (["--nodes", 8, "--count", 5], 0, "8 nodes of 1"),
            (["--in", "in.npy", "--nodes", 4], 2, "does not divide"),
            (["--nodes"], 2, "--nodes"),
        ]:
            with self.subTest(flags=flags):
                result = self.execute([*command, "--json", *flags], env=env)
                self.assertEqual(result.returncode, status, result.stderr)
                self.assertIn(text, result.stderr)
