"""Nodes keep loads and stores apart, and GIN orders what it promises and no more."""

import json
import os
import re
import tempfile
import unittest
from unittest import mock

from simulator import STOPPED, replay, sim

WRONG_RESULT, NCCL_ERROR = 1, 2
SEEDS = 5 if "SANITIZERS" in os.environ else 100  # for what must pass


def run(flags, *words):
    return sim("--gpus", "4", *flags.split(), os.environ["PROGRAM"], *words)


VERSION = int(run("", "version").stdout)
needs_weak_signals = unittest.skipIf(VERSION < 23005, "this NCCL has only strong signals")


class Case(unittest.TestCase):
    def assert_stopped(self, result, *patterns):
        self.assertEqual(result.returncode, STOPPED, result.stderr)
        for pattern in patterns:
            self.assertRegex(result.stderr, pattern)

    def assert_prints(self, result, lines):
        printed = [line.strip() for line in result.stdout.splitlines()]
        self.assertEqual((result.returncode, printed), (0, lines), result.stderr)


class Nodes(Case):
    def test_a_load_or_store_to_another_node_is_refused(self):
        for access, source, target in [("load", 1, 2), ("store", 0, 3), ("store", 3, 0)]:
            self.assert_stopped(
                run("--nodes 2", access, str(source), str(target)),
                rf"bad access .*on another node.* of GPU {target}\)\n  by GPU {source}",
            )

    def test_a_store_within_a_node_is_not(self):
        self.assert_prints(run("--nodes 2", "store", "3", "2"), [])

    def test_a_multicast_stays_in_its_node(self):
        self.assert_prints(run("--nodes 2", "multicast"), ["1", "1", "3", "3"])

    def test_teams_follow_the_nodes(self):
        for colors, teams in [
            ("0000", ["0/2 0/2", "1/2 0/2", "0/2 1/2", "1/2 1/2"]),
            ("0011", ["0/2 0/1", "1/2 0/1", "0/2 0/1", "1/2 0/1"]),
            ("0101", ["0/1 0/2", "0/1 0/2", "0/1 1/2", "0/1 1/2"]),
            ("0001", ["0/1 0/3", "0/1 1/3", "0/1 2/3", "0/1 0/1"]),
        ]:
            self.assert_prints(run("--nodes 2", "teams", colors), teams)

    def test_without_gin_only_a_communicator_within_a_node_reaches_the_device(self):
        whole = run("--nodes 2 --no-gin", "teams", "0000")
        self.assertEqual((whole.returncode, whole.stderr.split("\n")[0]), (2, "invalid usage"))
        self.assertEqual(run("--nodes 2 --no-gin", "teams", "0011").returncode, 0)

    def test_asking_for_absent_gin_fails_except_in_early_2_29(self):
        result = run("--no-gin", "sound")
        if 22900 <= VERSION < 22907:
            self.assertEqual(result.stdout, "created without GIN\n")
        else:
            self.assertEqual(result.returncode, NCCL_ERROR)
            self.assertIn("invalid", result.stderr)

    @unittest.skipIf(VERSION < 22902, "this NCCL has no properties")
    def test_properties_follow_the_cluster(self):
        for flags, properties in [
            ("--nodes 2", "device multicast proxy"),
            ("--nodes 4", "device proxy"),
            ("--nodes 2 --no-gin", "multicast"),
            ("--no-gin", "device multicast"),
        ]:
            self.assert_prints(run(flags, "properties"), [properties])

    def test_flags_that_do_not_fit_the_nodes_are_refused(self):
        for flags, message in [
            ("--nodes 3", "a multiple of --nodes"),
            ("--nodes 2 --die-node 2", "a node below --nodes"),
            ("--nodes 2 --die-node 1 --stall 0", "only one of"),
        ]:
            result = run(flags, "version")
            self.assertEqual((result.returncode != 0, result.stdout), (True, ""))
            self.assertIn(message, result.stderr)

    @unittest.skipUnless(22900 <= VERSION < 23000, "only 2.29's programs are refused")
    def test_a_later_library_withholds_gin(self):
        self.assert_prints(run("--nodes 2 --nccl-version 23007", "properties"), ["multicast"])
        result = run("--nodes 2 --nccl-version 23007", "sound")
        self.assertEqual((result.returncode, result.stderr.split("\n")[0]), (2, "invalid usage"))

    @needs_weak_signals
    def test_a_back_end_without_strong_signals_serves_those_who_need_none(self):
        self.assert_prints(run("--nodes 2 --no-strong-signals", "weak_with_data"), [])
        result = run("--nodes 2 --no-strong-signals", "sound")
        self.assertEqual(result.returncode, NCCL_ERROR)
        self.assertIn("invalid usage" if VERSION < 23100 else "internal error", result.stderr)


class Ordering(Case):
    def assert_passes(self, flags, case, seeds=SEEDS):
        result = run(f"{flags} --seeds {seeds}", case)
        self.assertEqual((result.returncode, result.stderr), (0, f"sim: {seeds} seeds passed\n"))

    def test_a_ring_passes(self):
        self.assert_passes("--nodes 4", "sound")
        self.assert_passes("--nodes 2", "sound")

    def test_a_counter_frees_the_source_as_a_flush_does(self):
        self.assert_passes("--nodes 4", "counted")

    def test_more_values_than_a_ring_holds_arrive_by_the_barrier(self):
        self.assert_passes("--nodes 2", "values", seeds=3)
        with mock.patch.dict(os.environ, NCCL_GIN_PROXY_QUEUE_SIZE="2", NCCL_GIN_NCONTEXTS="1"):
            self.assert_passes("--nodes 2", "values", seeds=2)

    def test_a_stalled_node_catches_up(self):
        self.assert_passes("--nodes 2 --stall-node 1 --at 7", "sound", seeds=3)

    @needs_weak_signals
    def test_a_weak_signal_covers_its_own_put_and_a_strong_one_the_earlier_too(self):
        self.assert_passes("--nodes 2", "weak_with_data")
        self.assert_passes("--nodes 2", "strong_after_data")
        for flaw in ("weak_after_data", "legacy_after_data"):
            result = run("--nodes 2 --seeds 100", flaw)
            self.assertEqual(result.returncode, WRONG_RESULT, result.stderr)

    @unittest.skipIf(VERSION < 23203, "this NCCL's wait for a signal has no timeout")
    def test_a_timed_wait_ends(self):
        self.assert_passes("--nodes 2", "timeout", seeds=3)

    def test_each_flaw_is_caught_and_replays(self):
        for flaw, nodes in [
            ("no_flush", 4),
            ("no_acknowledgement", 4),
            ("no_barrier", 4),
            ("no_acquire", 4),
            ("other_context", 4),
            ("other_peer", 2),
            ("flush_as_arrival", 4),
        ]:
            with self.subTest(flaw):
                result = run(f"--nodes {nodes} --seeds 100", flaw)
                self.assertEqual(result.returncode, WRONG_RESULT, result.stderr)
                self.assertIn("wrong result", result.stdout)
                self.assertEqual(replay(result).stdout, result.stdout)


class Reports(Case):
    def report(self, case):
        with tempfile.NamedTemporaryFile("r") as file:
            self.assertEqual(run(f"--nodes 2 --report {file.name}", case).returncode, 0)
            return json.load(file)

    def test_a_put_outside_its_window_is_refused(self):
        for part in ("source", "destination"):
            self.assert_stopped(
                run("--nodes 2", f"{part}_overrun"),
                f"its {part} is out of bounds: 32 bytes at offset 65 of a window of 96",
                r"gin\.cu:\d+",
            )

    def test_a_signal_that_was_not_asked_for_is_refused(self):
        self.assert_stopped(run("--nodes 2", "unknown_signal"), "bad put .* its signal is none")

    def test_a_values_signal_is_refused_where_nccl_would_drop_it(self):
        result = run("--nodes 2", "signalled_value")
        if VERSION < 22907:
            self.assert_stopped(result, "its signal comes with putValue")
        else:
            self.assert_prints(result, [])

    @unittest.skipIf(
        VERSION < 23000, "this NCCL has no such put: it connects all, or takes the rail"
    )
    def test_a_put_off_the_connected_rail_is_refused(self):
        self.assert_stopped(run("--nodes 2", "off_rail"), "its peer is off the rail")

    @needs_weak_signals
    def test_a_strong_signal_that_was_not_required_is_refused(self):
        self.assert_stopped(run("--nodes 2", "unasked_strong"), "its signal is strong")

    @needs_weak_signals
    def test_a_get_is_refused(self):
        self.assert_stopped(run("--nodes 2", "get"), "its kind is not simulated")

    def test_a_deadlock_names_the_signal(self):
        self.assert_stopped(
            run("--nodes 2", "no_signal"), "polls GIN signal 0 of context 0, which stands at 0"
        )

    def test_a_dead_node_is_named_and_may_or_may_not_hold_up_a_flush(self):
        waits = set()
        for seed in range(6):
            result = run(f"--nodes 2 --die-node 1 --at 9 --seed {seed}", "sound")
            self.assert_stopped(result, "GPU 2 has died", "GPU 3 has died", "node 1 has died")
            waits.update(wait for wait in ("GIN ring", "GIN signal") if wait in result.stderr)
        self.assertEqual(len(waits), 2)

    def test_a_full_ring_blocks(self):
        result = run("--nodes 2 --die-node 1", "values")
        self.assert_stopped(result)
        rings = re.findall(r"GIN ring to rank .* on context 2, where (\d+) of (\d+)", result.stderr)
        self.assertEqual({int(posted) - int(completed) for completed, posted in rings}, {256})

    def test_the_report_counts_what_is_put_and_each_signal(self):
        launches = self.report("sound")
        rings = [launch for launch in launches if "Ring" in launch["kernel"]]
        self.assertEqual(
            [(ring["network_bytes"], ring["bytes_sent"]) for ring in rings],
            [(6 * (32 + 2 * 8), 0)] * 4,
        )
        self.assertEqual(sum(launch["network_bytes"] for launch in launches), 4 * 6 * 48)

    def test_the_critical_path_follows_a_signal(self):
        # Two to see that the ring has room, one for the descriptor, and one over the network.
        pings = [launch for launch in self.report("ping") if "Ping" in launch["kernel"]]
        self.assertEqual([ping["crossings"] for ping in pings], [4] * 4)
