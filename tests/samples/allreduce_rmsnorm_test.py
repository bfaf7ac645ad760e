"""The fused all-reduce and norm sample passes its own check of every value on every rank."""

from support import SIMULATOR, Flags, SampleTest, launcher, program


class AllReduceRmsNorm(SampleTest):
    name = "allreduce_rmsnorm"

    def assert_right(self, machine: Flags, link: str, steps: int = 3, **flags: int) -> str:
        words = [f"--{flag}={value}" for flag, value in {"steps": steps, **flags}.items()]
        result = self.execute([*machine, program(self.name), *words])
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(result.stdout.count("the residual is exact"), steps)
        self.assertIn(f"ranks {flags['ranks']}, hidden {flags['hidden']},", result.stdout)
        if SIMULATOR:
            self.assertIn(link, result.stdout)
        return result.stdout

    def test_eight_ranks_at_the_hidden_sizes_of_models(self) -> None:
        for hidden in (2880, 7168, 16384):
            with self.subTest(hidden=hidden):
                machine = launcher(8, "--seed", str(hidden))
                self.assert_right(machine, "multicast", ranks=8, hidden=hidden, tokens=1, rows=2)

    def test_the_unfused_steps_give_the_fused_kernels_bits_in_any_block(self) -> None:
        steps = set()
        for threads in (1, 33, 180, 1024):
            machine = launcher(2, "--seed", str(threads))
            heading, *lines = self.assert_right(
                machine, "multicast", ranks=2, hidden=1528, rows=33, threads=threads
            ).splitlines()
            self.assertIn("one-shot" if threads == 1024 else "unfused", heading)
            steps.add(tuple(line.partition("with bits ")[2] for line in lines))
        self.assertEqual([len(set(bits)) for bits in steps], [3])

    def test_any_number_of_ranks(self) -> None:
        for ranks in (1, 3, 7, 9, 17):
            with self.subTest(ranks=ranks):
                machine = launcher(ranks, "--no-multicast")
                self.assert_right(machine, "unicast", ranks=ranks, hidden=264, rows=3)

    def test_sm_80_which_has_no_dependent_launch(self) -> None:
        self.needs_simulator("can be any machine")
        self.assert_right(launcher(4, "--arch", "80"), "unicast", ranks=4, hidden=264)

    def test_more_tokens_than_resident_blocks_with_ranks_that_share_a_gpu(self) -> None:
        self.needs_simulator("can be any machine")
        machine = launcher(1, "--sms", "2")
        self.assert_right(machine, "loopback", ranks=4, hidden=4160, tokens=3, rows=1)

    def test_many_orderings(self) -> None:
        self.needs_simulator("chooses orderings")
        flags = ["--ranks=3", "--hidden=272", "--rows=2", "--steps=4"]
        result = self.sample(*flags, gpus=3, sim=["--seeds", 30])
        self.assertEqual(result.stdout.count("step 4: the residual is exact"), 30)

    def test_a_rank_that_dies_is_named(self) -> None:
        self.needs_simulator("can kill a GPU")
        machine = launcher(2, "--die", 1, "--at", 0)
        result = self.assert_fails(1, "rank 1", "--ranks=2", "--hidden=8", on=machine)
        self.assertNotIn("step", result.stdout)

    def test_bad_flags_give_status_2_and_the_cause(self) -> None:
        self.assert_refused("multiple of 8", "--hidden=7169")
        self.assert_refused("24576", "--hidden=32768")
        self.assert_refused("1024", "--threads=1025")
        self.assert_refused("--ranks", "--ranks=0")
        self.assert_refused("--tokens", "--tokens=0")
        self.assert_refused("--width", "--width=8")
