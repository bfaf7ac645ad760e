"""GPUs that stall, die or wait forever, runs over many seeds, and a host thread for each GPU."""

from scenario import ScenarioTest, line_of
from simulator import STOPPED, sim

NEVER = -1


class Waits(ScenarioTest):
    def report(self, program, *flags):
        result = self.run_scenario(program, *flags)
        self.assertEqual(result.returncode, STOPPED, result.stderr)
        return result.stderr

    def times_with_a_dead_sender(self, *flags):
        result = self.run_scenario("raise_and_time", "--die", "1", *flags)
        self.assertEqual((result.returncode, result.stderr), (2, "unspecified launch failure\n"))
        return tuple(int(word) for word in result.stdout.split())

    def test_flags_arrive_at_once_from_a_healthy_gpu(self):
        self.assertEqual(self.numbers("raise_and_time"), [0] * 5)

    def test_a_gpu_stalls_after_the_given_stores_for_the_given_time(self):
        times = self.numbers("raise_and_time", "--stall", "1", "--at", "2", "--stall-ms", "500")
        self.assertEqual(times[:2], [0, 0])
        for time in times[2:]:
            self.assertIn(time, range(499, 550))

    def test_a_gpu_that_dies_sends_nothing_more_and_fails_its_calls(self):
        self.assertEqual(self.times_with_a_dead_sender(), (NEVER,) * 5)

    def test_the_store_in_flight_when_a_gpu_dies_lands_or_is_lost(self):
        outcomes = {
            self.times_with_a_dead_sender("--at", "3", f"--seed={seed}") for seed in range(30)
        }
        self.assertEqual(outcomes, {(0, 0, 0, NEVER, NEVER), (0, 0, NEVER, NEVER, NEVER)})

    def test_a_deadlock_names_gpus_threads_address_allocation_and_source_lines(self):
        report = self.report("both_await")
        lines = "".join(rf" +at \S*{line_of('waits.cu', x)}\n" for x in ("load", "loop", "call"))
        for gpu in (0, 1):
            self.assertRegex(
                report,
                rf"waiting: GPU {gpu}, block \(0,0,0\), thread \(2,0,0\): 'ld.volatile.*AwaitNobody"
                rf".*\n{lines} +polls 0x[0-9a-f]+: offset 12 of a window of 4096 bytes from "
                rf"ncclMemAlloc \(allocation 1 of GPU {gpu}\)\n +as do 2 more threads",
            )
        self.assertIn("deadlock: cudaDeviceSynchronize can never return", report)

    def test_a_deadlock_names_the_gpu_that_died(self):
        self.assertEqual(self.numbers("raise_and_await"), [])
        self.assertIn("GPU 1 has died", self.report("raise_and_await", "--die", "1", "--at", "3"))

    def test_a_weak_spin_that_never_sees_the_write_is_reported(self):
        self.assertEqual(self.numbers("weak_spin", "--orderly"), [])
        self.assertRegex(
            self.report("weak_spin"),
            r"'ld.weak.u32' .*SpinWeakly.*\n( +at .*\n)+ +polls .* cudaMalloc",
        )

    def test_a_wait_that_seldom_reads_the_clock_reaches_its_deadline(self):
        self.assertEqual(self.numbers("seldom_clock"), [])

    def test_a_loop_that_reads_nothing_is_reported(self):
        self.assertRegex(self.report("empty_loop"), "(?s)waiting: .*Loop.*loops without changing")

    def test_seeds_run_in_order_and_stop_at_the_first_failure(self):
        def seeds(first):
            script = 'echo "$PTX_SIM_OPTIONS"; test "$PTX_SIM_OPTIONS" != " --seed 7"'
            result = sim("--seed", first, "--seeds", "3", "sh", "-c", script)
            return result.returncode, result.stdout.split()[1::2], result.stderr.splitlines()[0]

        self.assertEqual(seeds("4"), (0, ["4", "5", "6"], "sim: 3 seeds passed"))
        self.assertEqual(seeds("6"), (1, ["6", "7"], "sim: seed 7 failed with status 1"))

    def test_a_seed_replays_when_each_gpu_has_its_own_thread(self):
        orders = [self.numbers("thread_per_gpu", f"--seed={seed}") for seed in (1, 1, 1, 2)]
        for order in orders:
            self.assertEqual(sorted(order), list(range(64)))
        self.assertEqual(orders[1:3], [orders[0]] * 2)
        self.assertNotEqual(orders[3], orders[0])
