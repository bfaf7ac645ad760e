"""The sample loses a rank, goes on without it and takes it back."""

from support import SampleTest, launcher


class SurviveRankLoss(SampleTest):
    name = "survive_rank_loss"

    def setUp(self):
        super().setUp()
        self.needs_simulator("can be any machine")

    def assert_survives(self, done, ranks):
        lost, total = ranks // 2, ranks * (ranks + 1) // 2
        sums = [line for line in done.stdout.splitlines() if " sum to " in line]
        self.assertEqual(
            sums,
            [
                f"step 1: {ranks} of {ranks} ranks sum to {total}",
                f"step 3: {ranks - 1} of {ranks} ranks sum to {3 * (total - lost - 1)}",
                f"step 4: {ranks} of {ranks} ranks sum to {4 * total}",
            ],
        )
        self.assertEqual(done.stdout.count(f"nothing came from rank {lost}\n"), ranks - 1)

    def test_eight_ranks_go_on_with_seven_and_regain_the_eighth(self):
        for gpus, sim in [(8, []), (8, ["--no-multicast"]), (1, [])]:
            with self.subTest(gpus=gpus, sim=sim):
                self.assert_survives(self.sample(gpus=gpus, sim=sim), 8)

    def test_other_team_sizes_survive(self):
        for ranks in (2, 11):
            with self.subTest(ranks):
                self.assert_survives(self.sample("--ranks", ranks, gpus=11), ranks)

    def test_a_loss_that_it_did_not_plan_fails_the_run(self):
        self.assert_fails(1, "rank 0's work failed", "--ranks", 2, on=launcher(2, "--die", 0))

    def test_bad_flags_are_refused_by_name(self):
        for flags in (["--ranks", "1"], ["--ranks", "129"], ["--ranks=x"], ["--ranks"], ["--fast"]):
            self.assert_refused(flags[0].split("=")[0], *flags, on=launcher(1))
