"""The sample loses a rank, goes on without it and takes it back."""

import unittest

from support import SampleTest, launcher, program


class SurviveRankLoss(SampleTest):
    def run_on(self, machine, *flags):
        self.needs_simulator("can be any machine")
        return self.execute([*launcher(*machine.split()), program("survive_rank_loss"), *flags])

    def assert_survives(self, done, ranks):
        self.assertEqual(done.returncode, 0, done.stderr)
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
        for machine in ("8", "8 --no-multicast", "1"):
            with self.subTest(machine):
                self.assert_survives(self.run_on(machine), 8)

    def test_other_team_sizes_survive(self):
        for ranks in (2, 11):
            with self.subTest(ranks):
                self.assert_survives(self.run_on("11", "--ranks", str(ranks)), ranks)

    def test_a_loss_that_it_did_not_plan_fails_the_run(self):
        done = self.run_on("2 --die 0", "--ranks", "2")
        self.assertEqual(done.returncode, 1)
        self.assertIn("rank 0's work failed", done.stderr)

    def test_help_is_printed(self):
        done = self.run_on("1", "--help")
        self.assertEqual(done.returncode, 0)
        self.assertIn("usage: survive_rank_loss [--ranks N]", done.stdout)

    def test_bad_flags_are_refused_by_name(self):
        for flags in (["--ranks", "1"], ["--ranks", "129"], ["--ranks=x"], ["--ranks"], ["--fast"]):
            with self.subTest(flags):
                done = self.run_on("1", *flags)
                self.assertEqual(done.returncode, 2)
                self.assertIn(flags[0].split("=")[0], done.stderr)


if __name__ == "__main__":
    unittest.main()
