"""What the simulator lets through, what it stops, and what it says."""

import signal

from scenario import ScenarioTest
from simulator import sim


class Reports(ScenarioTest):
    def test_bounds_are_exact_and_the_report_names_allocation_thread_and_line(self):
        self.assertEqual(self.numbers("last_element"), [])
        self.assert_stops(
            "overrun",
            "out of bounds: offset 40 of 40 bytes from cudaMalloc",
            r"GPU 0, block \(0,0,0\), thread \(0,0,0\): 'st.global.\w32'"
            r".*\n +at .*scenarios.cu:\d+",
            r"replay with: .* --gpus 2 --seed 1 .*scenarios overrun",
        )

    def test_each_kind_of_bad_access_is_named(self):
        for scenario, cause in {
            "underrun": "out of bounds: offset -4 ",
            "misaligned": "misaligned",
            "shared_overrun": "outside the block's shared memory",
            "use_after_free": "freed",
            "other_gpu": "another GPU's address",
            "pageable_in_kernel": "neither device memory nor pinned",
            "long_copy": "cudaMemcpy of 12 bytes: out of bounds",
            "window_overrun": "offset 4096 of a window of 4096 bytes from ncclMemAlloc",
            "load_from_multicast": "takes only multimem",
            "multimem_on_unicast": "not a multicast address",
        }.items():
            with self.subTest(scenario):
                self.assert_stops(scenario, cause)

    def test_an_allocation_beside_another_threads_collective_is_a_deadlock(self):
        self.assert_stops(
            "allocate_beside_a_collective", "cudaMalloc on GPU 1 can deadlock.*rank 0"
        )

    def test_refused_gin_spoils_a_communicator_of_2_28_only(self):
        result = self.run_scenario("gin_refused_twice", "--no-gin")
        if result.stderr.startswith("NCCL 228"):
            self.assertIn("invalid usage, then invalid usage", result.stderr)
            self.assertIn("crashes if it is refused GIN twice", result.stderr)
        else:
            self.assertEqual(result.returncode, 0, result.stderr)
            self.assertIn("then no error", result.stderr)

    def test_the_host_cannot_touch_device_memory(self):
        self.assertIn(
            -self.run_scenario("device_on_host").returncode, (signal.SIGSEGV, signal.SIGBUS)
        )

    def test_memory_starts_as_garbage_that_the_seed_decides(self):
        first = self.numbers("garbage")
        self.assertEqual(len(set(first)), 8)
        self.assertEqual(first, self.numbers("garbage"))
        self.assertNotEqual(first, self.numbers("garbage", "--seed", "2"))

    def test_a_seed_replays_its_schedule_and_others_differ(self):
        orders = [self.numbers("tickets", f"--seed={seed}") for seed in (0, 1, 2, 3, 3)]
        for order in orders:
            self.assertEqual(sorted(order), list(range(32)))
        self.assertEqual(orders[3], orders[4])
        self.assertEqual(len({tuple(order) for order in orders}), 4)

    def test_blocks_that_are_not_resident_together_deadlock(self):
        self.assertEqual(self.numbers("meet_16_blocks", "--sms", "8"), [])
        self.assert_stops("meet_16_blocks", "deadlock", "ld.volatile", flags=("--sms", "7"))

    def test_a_collective_that_a_rank_never_joins_deadlocks(self):
        self.assert_stops("lonely_rank", "deadlock: ncclCommInitRank")

    def test_time_is_virtual(self):
        self.assertIn(self.numbers("wait_an_hour")[0], range(3600, 4000))

    def test_a_wait_with_a_deadline_is_no_deadlock_however_long_its_loop(self):
        self.assertIn(self.numbers("long_wait_loop")[0], range(60, 80))

    def test_blocks_start_in_order_only_if_asked(self):
        self.assert_stops("take_turns", "deadlock", "no room for the kernel's other blocks")
        for flag in ("--orderly", "--blocks-in-order"):
            self.assertEqual(self.output("take_turns", flag), "")

    def test_peer_access_lasts_from_enabling_to_disabling_and_stays_in_a_node(self):
        self.assertEqual(
            self.output("peer_access"),
            "1 cudaErrorPeerAccessNotEnabled cudaSuccess cudaErrorPeerAccessAlreadyEnabled 1 ",
        )
        self.assert_stops("peer_access_disabled", "another GPU's address")
        self.assertRegex(self.output("peer_access", "--nodes", "2"), "^0 .*PeerAccessUnsupported")

    def test_a_reset_frees_memory_and_initialises_variables_again(self):
        self.assertEqual(self.numbers("reset"), [6, 6])
        self.assert_stops("use_after_reset", "freed")

    def test_the_properties_are_the_limits_that_hold(self):
        limit = "cudaSuccess cudaErrorInvalidValue "
        self.assertEqual(self.output("properties"), f"9 1 65535 65536 1 232448 232448 {limit}")

    def test_a_buffer_is_deregistered_once(self):
        success, invalid_usage = 0, 5
        self.assertEqual(self.numbers("register"), [success, invalid_usage])

    def test_what_is_not_simulated_is_named(self):
        self.assert_stops("unknown_opcode", "unsupported instruction: 'pmevent'")
        self.assert_stops("unknown_modifier", "unsupported modifier .f4e: 'prmt.b32.f4e'")
        self.assert_stops("unknown_cuda_call", "cudaIpcCloseMemHandle is not simulated")
        self.assert_stops("unknown_nccl_call", "ncclRedOpDestroy is not simulated")

    def test_nccls_own_accessors_reach_peers_and_the_switch(self):
        self.assertEqual(self.numbers("multicast"), [42, 42, 1])

    def test_a_machine_without_a_feature_fails_as_nccl_does(self):
        self.assertEqual(
            self.run_scenario("multicast", "--no-multicast").stderr, "invalid argument\n"
        )
        self.assertEqual(
            self.run_scenario("multicast", "--arch", "80").stderr, "invalid argument\n"
        )

    def test_bad_command_lines_are_refused_with_the_cause(self):
        for words, cause in {
            ("--gpu", "2", "true"): "unknown flag '--gpu'",
            ("--gpus", "-1", "true"): "--gpus takes N",
            ("--gpus", "257", "true"): "from 0 to 256",
            ("--arch", "85", "true"): "80|90",
            ("--seed",): "--seed takes S",
            ("--gpus", "2"): "name a program",
            ("./no such program",): "cannot run ./no such program",
        }.items():
            with self.subTest(words):
                result = sim(*words)
                self.assertEqual(result.returncode, 2)
                self.assertIn(cause, result.stderr)

    def test_arguments_and_exit_status_pass_through(self):
        result = sim("sh", "-c", 'printf %s "$1"; exit 3', "sh", "two  words")
        self.assertEqual((result.returncode, result.stdout), (3, "two  words"))
