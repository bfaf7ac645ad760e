"""Loads that a store overtakes, atomics of too narrow a scope, and their correct forms."""

from scenario import ScenarioTest, line_of


class Races(ScenarioTest):
    def test_a_weak_load_that_an_acknowledgement_overtakes_is_reported_with_all_three_lines(self):
        load, store, write = (line_of("races.cu", x) for x in ("load", "store", "overwrite"))
        self.assert_stops(
            "ack_after_a_weak_load",
            rf"(?s)data race: .*the load: .*{load}.*the store: .*{store}.*overwritten by .*{write}",
        )

    def test_a_relaxed_one_sees_the_next_message(self):
        self.assertGreater(self.numbers("ack_after_a_relaxed_load")[0], 0)

    def test_a_release_or_a_dependence_keeps_the_order(self):
        for scenario in ("released_ack", "dependent_ack", "read_then_write"):
            for seed in range(5):
                with self.subTest(scenario, seed=seed):
                    self.assertEqual(self.numbers(scenario, "--seed", seed), [0])

    def test_no_load_is_late_when_orderly(self):
        self.assertEqual(self.numbers("ack_after_a_weak_load", "--orderly"), [0])

    def test_block_atomics_from_two_blocks_are_reported_with_both(self):
        atomic = line_of("races.cu", "atomic")
        self.assert_stops(
            "block_atomics", rf"(?s)both accesses need \.gpu\n  by .*{atomic}.*after .*{atomic}"
        )

    def test_but_not_if_something_else_orders_them(self):
        for seed in range(5):
            self.assertEqual(self.numbers("block_atomics_under_a_lock", "--seed", seed), [0])

    def test_a_predicated_multicast_store_is_refused(self):
        self.assert_stops("predicated_multicast", "drops this predicate.*multimem.st", "races.cu:")
