"""The sample's C interface, through its binding and with no PyTorch, against NumPy."""

import ctypes
import sys
import threading
import unittest
from itertools import product
from unittest import mock

import machine
import numpy as np
from machine import binding

sys.path.insert(0, str(machine.HERE.parent / "samples"))
from cases import reference

LIBRARY = binding.load()
LANES = 3  # so that a few elements take several rounds


def with_channels(ranks, function, kind=machine.StagedChannel):
    """Runs function(rank, channel) on every rank, and closes the channels when all have ended."""
    everyone = threading.Barrier(ranks)

    def run(rank, comm):
        channel = kind(LIBRARY, comm, LANES, 60_000)
        try:
            return function(rank, channel)
        finally:
            everyone.wait()
            channel.close()

    return machine.on_ranks(ranks, run)


def encode(values, name):
    if name == "bfloat16":
        return (reference.round_to_bf16(values).view(np.uint32) >> 16).astype(np.uint16)
    with np.errstate(over="ignore"):
        return values.astype(name)


def decode(values):
    if values.dtype == np.uint16:
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32)


def both_passes(channel, x, upstream, name, policy, weights, mean):
    """This rank's output, telemetry and gradient."""
    x, upstream, weights = encode(x, name), encode(upstream, name), np.float32(weights)
    out, gradient = np.empty_like(x), np.empty_like(x)
    telemetry = np.empty(binding.TELEMETRY_WORDS, np.int64)
    number = binding.TYPES.index(name)
    call = binding.Call(
        input=x.ctypes.data,
        out=out.ctypes.data,
        weights=weights.ctypes.data,
        telemetry=telemetry.ctypes.data,
        count=x.size,
        type=number,
        policy=binding.POLICIES.index(policy),
        mean=mean,
        limit=channel.default_limit(number),
    )
    channel.forward(call)
    call.upstream, call.out, call.telemetry = upstream.ctypes.data, gradient.ctypes.data, None
    channel.backward(call)
    channel.wait()
    return decode(out), telemetry, decode(gradient)


def expected_gradient(x, upstream, name, policy, weights, mean):
    """Every rank's gradient, and where it flows."""
    largest = reference.BF16_MAX if name == "bfloat16" else float(np.finfo(name).max)
    keep = reference.kept(~(np.abs(x) <= largest / 10), policy)
    with np.errstate(all="ignore"):
        scale = np.where(keep, np.float32(weights)[:, None], np.float32(0))
        divisor = scale.sum(0) if mean else np.float32(1)
        total = (scale * np.where(keep, x, np.float32(0))).sum(0) / divisor
        flows = keep & np.isfinite(decode(encode(total, name)))
        gradient = decode(encode(upstream.sum(0) / divisor * scale, name))
    return np.where(flows, gradient, np.float32(0)), flows


def data(ranks, name, damaged):
    """Sums of these are exact in any order. Element 1 overflows under a weight of 16."""
    x, upstream = np.float32(np.random.default_rng(ranks).integers(-32, 33, (2, ranks, 27)) / 8)
    x[:, 1] = 2.0**12 if name == "float16" else 2.0**124
    upstream[0, 1] = np.inf
    if damaged:
        x[-1, 0], x[-1, -1], upstream[0, 0] = np.nan, -np.inf, np.nan
    return x, upstream


class Results(unittest.TestCase):
    def assert_cases(self, ranks, cases):
        """Each case is (type, damaged, policy, weights, mean)."""

        def run(rank, channel):
            return [
                both_passes(channel, *(a[rank] for a in data(ranks, name, damaged)), name, *rest)
                for name, damaged, *rest in cases
            ]

        results = with_channels(ranks, run)
        for (name, damaged, *settings), *got in zip(cases, *results, strict=True):
            with self.subTest(name=name, damaged=damaged, settings=settings):
                x, upstream = data(ranks, name, damaged)
                bf16 = name == "bfloat16"
                out, counts = reference.route(x if bf16 else x.astype(name), *settings, None, bf16)
                counters = [x.size, counts["dropped"], counts["overflowed"], 0]
                gradient, flows = expected_gradient(x, upstream, name, *settings)
                for rank, (got_out, telemetry, got_gradient) in enumerate(got):
                    np.testing.assert_array_equal(got_out, out)
                    self.assertEqual(
                        list(telemetry[: 4 + ranks]), counters + counts["bad_per_rank"]
                    )
                    np.testing.assert_array_equal(got_gradient, gradient[rank])
                    self.assertFalse(got_gradient.view(np.uint32)[~flows[rank]].any())

    def test_every_type_and_policy_as_a_sum_and_a_mean(self):
        weights = [[16, -0.5, 1.5]]
        self.assert_cases(
            3, list(product(binding.TYPES, [True], binding.POLICIES, weights, [False, True]))
        )

    def test_policies_that_scan_let_clean_input_through(self):
        self.assert_cases(2, [("float32", False, p, [16, 3], True) for p in ("rank", "all")])

    def test_more_ranks_than_one_batch(self):
        weights = [16, *range(1, 10)]
        self.assert_cases(10, [("float16", True, p, weights, True) for p in ("element", "rank")])

    def test_a_mean_of_no_weight_passes_no_gradient(self):
        self.assert_cases(3, [("float32", True, "value", [1, -1, 2], True)])

    def test_a_dropped_ranks_weight_may_be_nan(self):
        self.assert_cases(2, [("float32", True, "rank", [2, np.nan], True)])

    def test_the_gradient_of_a_known_case(self):
        x, upstream = np.float32([[1, np.nan], [3, 4]]), np.float32([[1, 2], [7, 3]])
        results = with_channels(
            2, lambda r, c: both_passes(c, x[r], upstream[r], "float32", "value", [1, 3], True)
        )
        self.assertEqual([list(out) for out, _, _ in results], [[2.5, 4], [2.5, 4]])
        self.assertEqual([list(gradient) for _, _, gradient in results], [[2, 0], [6, 5]])

    def test_empty_buffers_may_be_null(self):
        def run(_, channel):
            telemetry = np.ones(binding.TELEMETRY_WORDS, np.int64)
            for policy in range(len(binding.POLICIES)):
                channel.forward(binding.Call(telemetry=telemetry.ctypes.data, policy=policy))
                channel.backward(binding.Call(policy=policy))
            channel.wait()
            return telemetry.any()

        self.assertEqual(with_channels(2, run), [False, False])

    def test_calls_on_different_streams_run_in_order(self):
        def run(rank, channel):
            x, out = np.full(40, rank + 1, np.float32), np.empty(40, np.float32)
            telemetry = machine.create("cudaMalloc", 8 * binding.TELEMETRY_WORDS)
            with machine.on_device(out.ctypes.data, out.nbytes, written=True) as buffer:
                machine.call("cudaMemcpy", buffer, x.ctypes.data, x.nbytes, machine.COPY_EITHER_WAY)
                machine.call("cudaDeviceSynchronize")
                call = binding.Call(buffer, out=buffer, telemetry=telemetry, count=40, limit=99)
                for _ in range(4):
                    call.stream = machine.create("cudaStreamCreateWithFlags", 1)
                    channel.forward(call)
                channel.wait()
            return set(out)

        self.assertEqual(with_channels(2, run, binding.Channel), [{24}, {24}])


class Failures(unittest.TestCase):
    def test_a_missing_peer_is_named_and_leaves_a_zero_gradient(self):
        def run(rank, channel):
            x, out = np.ones(8, np.float32), np.ones(8, np.float32)
            call = binding.Call(x.ctypes.data, x.ctypes.data, out.ctypes.data, count=8, limit=9)
            if rank == 1:
                return
            channel.backward(call)
            self.assertFalse(out.any())
            for step in (channel.wait, lambda: channel.backward(call)):
                with self.assertRaisesRegex(binding.RouterError, "deadline.*from rank 1; rank 1 "):
                    step()

        with_channels(2, run)

    def test_a_peer_that_goes_forward_instead_is_named_and_leaves_a_zero_gradient(self):
        def run(rank, channel):
            x, out = np.ones(8, np.float32), np.ones(8, np.float32)
            call = binding.Call(x.ctypes.data, x.ctypes.data, out.ctypes.data, count=8, limit=9)
            telemetry = np.empty(binding.TELEMETRY_WORDS, np.int64)
            call.telemetry = telemetry.ctypes.data
            (channel.forward if rank == 1 else channel.backward)(call)
            self.assertTrue(rank == 1 or not out.any())
            with self.assertRaisesRegex(binding.RouterError, '"router gradient" on rank 0'):
                channel.wait()

        with_channels(2, run)

    def test_bad_calls_are_refused_by_cause(self):
        def run(_, channel):
            some = machine.create("cudaMalloc", 8 * binding.TELEMETRY_WORDS)
            good = dict.fromkeys(("input", "upstream", "out", "telemetry"), some)
            for queue, change, cause in [
                (channel.forward, {"type": 3}, "the type is 3"),
                (channel.forward, {"type": -1}, "the type is -1"),
                (channel.forward, {"policy": 4}, "the policy is 4"),
                (channel.forward, {"limit": -1}, "0 or more, not -1"),
                (channel.backward, {"limit": np.nan}, "0 or more, not nan"),
                (channel.forward, {"telemetry": None}, "telemetry is null"),
                (channel.forward, {"input": None}, "buffer is null"),
                (channel.forward, {"out": None}, "buffer is null"),
                (channel.backward, {"upstream": None}, "buffer is null"),
            ]:
                with self.assertRaisesRegex(ValueError, cause):
                    queue(binding.Call(count=1, **good | change))

            stream = machine.create("cudaStreamCreateWithFlags", 1)
            machine.call("cudaStreamBeginCapture", stream, 0)
            with self.assertRaisesRegex(ValueError, "capturing a graph"):
                channel.forward(binding.Call(stream=stream, **good))
            machine.call("cudaStreamEndCapture", stream, ctypes.byref(ctypes.c_void_p()))

            machine.call("cudaSetDevice", 1)
            with self.assertRaisesRegex(ValueError, "on GPU 0, and the current one is 1"):
                channel.forward(binding.Call(**good))
            channel.close()
            with self.assertRaisesRegex(binding.RouterError, "is closed"):
                channel.wait()

        with_channels(1, run, binding.Channel)

    def test_bad_settings_are_refused_by_cause(self):
        for settings, cause in [
            ((0, 1, 1), "communicator is null"),
            ((0, 0, 1), "lanes must be"),
            ((0, 1, 2**32), "timeout_ms must be"),
        ]:
            with self.subTest(cause), self.assertRaisesRegex(ValueError, cause):
                binding.Channel(LIBRARY, *settings)

    def test_ranks_that_disagree_all_hear_of_it(self):
        def run(rank, comm):
            with self.assertRaisesRegex(
                binding.RouterError, "lanes is 1 on rank 0 and 2 on rank 1"
            ):
                binding.Channel(LIBRARY, comm, rank + 1, 1)

        machine.on_ranks(2, run)

    def test_an_unsuitable_nccl_is_named(self):
        script = "from machine import *\n"
        script += "on_ranks(2, lambda _, c: StagedChannel(binding.load(), c, 1, 1))"
        for flags, cause in [
            (["--nccl-version", "22703"], "running with 2.27.3.*with the headers of the NCCL"),
            (["--no-symmetric"], "no symmetric memory"),
        ]:
            with self.subTest(flags):
                result = machine.elsewhere(["--gpus", "2", *flags], "-c", script)
                self.assertRegex(result.stderr, f"UnsupportedError: .*{cause}")

    def test_only_the_frameworks_own_nccl_will_do(self):
        binding.require_same_nccl(LIBRARY, ctypes.CDLL("libnccl.so.2"))
        without, with_another = ctypes.CDLL("libm.so.6"), ctypes.CDLL(None)  # the simulator's
        for pair in [(LIBRARY, without), (LIBRARY, with_another), (without, without)]:
            with self.assertRaisesRegex(binding.UnsupportedError, "do not share one libnccl"):
                binding.require_same_nccl(*pair)

    def test_an_nccl_that_lacks_a_call_is_named(self):
        error = OSError("libsluice_router.so: undefined symbol: ncclCommQueryProperties")
        with (
            mock.patch.object(ctypes, "CDLL", side_effect=error),
            self.assertRaisesRegex(binding.UnsupportedError, "too old.*ncclCommQueryProperties"),
        ):
            binding.load()

    def test_a_missing_library_is_named(self):
        with self.assertRaisesRegex(binding.RouterError, "cannot load.*absent.so"):
            binding.load("absent.so")


class Script(unittest.TestCase):
    def example(self, *flags, **variables):
        """-S hides every installed package, and so PyTorch."""
        return machine.elsewhere([], "-S", machine.SAMPLE / "example.py", *flags, env=variables)

    def test_help_needs_no_pytorch(self):
        result = self.example("--help")
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("--counts", result.stdout)

    def test_output_that_cannot_be_written_gives_status_1(self):
        script = machine.SAMPLE / "example.py"
        full = "import os, sys; os.dup2(os.open('/dev/full', os.O_WRONLY), 1); "
        start = "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
        result = machine.elsewhere([], "-c", full + start, script, "--help")
        self.assertEqual(result.returncode, 1)
        self.assertIn("cannot write to standard output: No space left", result.stderr)

    def test_bad_flags_give_status_2(self):
        for flags, cause in [
            (["--ranks"], "unrecognized"),
            (["--counts", "-1"], "0 or more"),
            ([], "with torchrun"),
        ]:
            with self.subTest(flags):
                result = self.example(*flags)
                self.assertEqual(result.returncode, 2)
                self.assertIn(cause, result.stderr)

    def test_without_pytorch_it_fails_and_says_so(self):
        result = self.example(LOCAL_RANK="0")
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stderr, "cannot run here: .* has no PyTorch")
