"""The merge, argmax and the strided all-gather under many seeds, and with a GPU that dies."""

from simulator import CasesTest, run_cases

# What a rank stores on its two peers: the packs of each call, and its header.
STORES = {"Merge": 2 * 2 * (3 + 1), "Argmax": 2 * (7 + 1), "Strided": 2 * (6 + 1)}


class Seeds(CasesTest):
    def test_they_are_right_for_many_seeds(self):
        done = run_cases("*/*cast*", "--gpus", 3, "--seed", 2, "--seeds", 8)
        self.assert_passes(done, seeds=8, cases=16)

    def test_the_merge_is_right_on_20_ranks(self):
        self.assert_passes(run_cases("*ThreeBatches*", "--gpus", 20, "--seeds", 2), seeds=2)

    def test_a_death_at_any_store_leaves_no_partial_result(self):
        for name, stores in STORES.items():
            for at in range(stores):
                with self.subTest(name, at=at):
                    flags = ["--die", at % 3, "--at", at, "--seed", at + 1]
                    self.assert_passes(run_cases(f"{name}Death.*", "--gpus", 3, *flags))
