"""Groups, and the C interface on the simulator's device memory, with no framework."""

import ctypes
import signal
import threading
import time
import unittest

import numpy as np

import sluice
from sluice import _native
from sluice._group import on_gpus

PROCESS = ctypes.CDLL(None)
COPY_EITHER_WAY = 4


def cuda(name, *arguments):
    result = getattr(PROCESS, name)(
        *(ctypes.c_void_p(a) if isinstance(a, int) else a for a in arguments)
    )
    assert result == 0, f"{name} returned {result}"


def make(name, *arguments):
    handle = ctypes.c_void_p()
    cuda(name, ctypes.byref(handle), *arguments)
    return handle.value


def call_of(op, inputs, outputs, **settings):
    """Buffers are pairs of an address and a size."""
    call = _native.Call(op=op, **settings)
    call.inputs[: len(inputs)], call.outputs[: len(outputs)] = inputs, outputs
    return call


def staged(group, op, x, *more_outputs, **settings):
    out = np.empty_like(x)
    buffers = [(array.ctypes.data, array.nbytes) for array in (x, out, *more_outputs)]
    group._handles[0].run(call_of(op, buffers[:1], buffers[1:], on_host=True, **settings))
    return out


def total(group, x):
    return staged(group, _native.Op.ALL_REDUCE, np.float32(x)).tolist()


class DeviceMemory(unittest.TestCase):
    def with_buffer(self, function):
        """function(group, route) sums ones in place. Returns what each rank has then."""

        def run(group):
            cuda("cudaSetDevice", group.device)
            values = np.ones(300, np.float32)
            data, telemetry = make("cudaMalloc", values.nbytes), make("cudaMalloc", 8 * 132)
            cuda("cudaMemcpy", data, values.ctypes.data, values.nbytes, COPY_EITHER_WAY)
            cuda("cudaDeviceSynchronize")
            buffers = [(data, values.nbytes), (telemetry, 8 * 132)]

            def route(stream):
                call = call_of(
                    _native.Op.ROUTE, buffers[:1], buffers, stream=stream, policy=2, limit=999
                )
                group._handles[0].run(call)

            function(group, route)
            cuda("cudaDeviceSynchronize")
            cuda("cudaMemcpy", values.ctypes.data, data, values.nbytes, COPY_EITHER_WAY)
            group.check()
            return set(values)

        return sluice.spawn(2, run)

    def test_calls_never_wait_and_keep_their_order_across_streams(self):
        queued = threading.Event()

        def run(group, route):
            self.assertTrue(group.rank == 0 or queued.wait(30))
            for _ in range(4):
                route(make("cudaStreamCreateWithFlags", 1))
            queued.set()

        self.assertEqual(self.with_buffer(run), [{16}] * 2)

    def test_a_capture_between_two_streams_does_not_break_their_order(self):
        queued = threading.Event()

        def run(group, route):
            self.assertTrue(group.rank == 0 or queued.wait(30))
            first, capturing, second = (make("cudaStreamCreateWithFlags", 1) for _ in range(3))
            route(first)
            cuda("cudaStreamBeginCapture", capturing, 2)
            route(capturing)
            cuda("cudaStreamEndCapture", capturing, ctypes.byref(ctypes.c_void_p()))
            route(second)
            queued.set()

        self.assertEqual(self.with_buffer(run), [{4}] * 2)

    def test_closing_raises_the_fault_of_a_last_call(self):
        def run(group):
            buffer = make("cudaMalloc", 16), 4 * (1 + group.rank)
            group._handles[0].run(call_of(_native.Op.ALL_REDUCE, [buffer], [buffer]))

        with self.assertRaisesRegex(sluice.Error, "disagree.*count is"):
            sluice.spawn(2, run)

    def test_a_captured_call_replays_between_eager_ones(self):
        def run(_, route):
            eager, capturing = (make("cudaStreamCreateWithFlags", 1) for _ in range(2))
            graph = ctypes.c_void_p()
            route(eager)
            cuda("cudaStreamBeginCapture", capturing, 0)
            route(capturing)
            cuda("cudaStreamEndCapture", capturing, ctypes.byref(graph))
            instance = make("cudaGraphInstantiate", graph, 0)
            for _ in range(3):
                cuda("cudaGraphLaunch", instance, eager)
            route(eager)

        self.assertEqual(self.with_buffer(run), [{32}] * 2)


class Groups(unittest.TestCase):
    def test_one_borrows_a_communicator_and_leaves_it(self):
        _native.load(0)
        comms = (ctypes.c_void_p * 2)()
        cuda("ncclCommInitAll", comms, 2, None)

        def run(rank):
            with self.assertRaisesRegex(ValueError, f"the communicator is on GPU {rank}"):
                sluice.Group(comms[rank], 3)
            with sluice.Group(comms[rank], rank) as group:
                return group.rank, group.ranks, total(group, [rank + 1])

        self.assertEqual(on_gpus(run, {0: 0, 1: 1}), [(0, 2, [3]), (1, 2, [3])])

    def test_one_lies_over_pointers_that_are_not_evenly_spaced(self):
        size, pointers = sluice.Group.memory_bytes(3, 0), []
        for rank in range(3):
            cuda("cudaSetDevice", rank)
            pointers.append(make("cudaMalloc", size + 512) + 128 * rank**2)
            for peer in {0, 1, 2} - {rank}:
                cuda("cudaDeviceEnablePeerAccess", peer, 0)
        with self.assertRaisesRegex(ValueError, f"the channel takes {size}"):
            sluice.Group.from_pointers(pointers, size - 1, 0, 0)
        groups = [sluice.Group.from_pointers(pointers, size, rank, rank) for rank in range(3)]

        def run(group):
            x, counters = np.full(2**18 + 1, group.rank + 1, np.float32), np.empty(132, np.int64)
            two_shot = staged(group, _native.Op.ROUTE, x, counters, limit=2.5)
            return total(group, [group.rank, 1]), set(two_shot), counters[4:7].tolist()

        self.assertEqual(
            on_gpus(run, dict(enumerate(groups))), [([3, 3], {3}, [0, 0, 2**18 + 1])] * 3
        )
        for group in groups:
            group.close()

    def test_spawn_raises_the_exception_that_came_first(self):
        def run(group):
            return 1 / 0 if group.rank == 2 else total(group, [1])

        with self.assertRaises(ZeroDivisionError):
            sluice.spawn(3, run)

    def test_ctrl_c_ends_the_ranks_of_spawn(self):
        self.addCleanup(
            signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler)
        )
        deadline = time.monotonic() + 60

        def run(group):
            if total(group, [1]) and group.rank == 0:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            while time.monotonic() < deadline:
                total(group, [1])

        with self.assertRaises(KeyboardInterrupt):
            sluice.spawn(2, run)
        self.assertLess(time.monotonic(), deadline)

    def test_bad_settings_are_named(self):
        for call, kind, cause in [
            (lambda: sluice.spawn(0, print), ValueError, "ranks must be"),
            (lambda: sluice.spawn(5, print), sluice.UnsupportedError, "cannot use GPU 4"),
            (lambda: sluice.spawn(1, print, timeout_ms=2**32), ValueError, "timeout_ms must be"),
            (lambda: sluice.Group(0, 0), ValueError, "comm must be"),
            (lambda: sluice.Group.connect(b"id", 0, 1, 0), ValueError, "unique_id must be"),
            (lambda: sluice.Group.connect(sluice.unique_id(), 1, 1, 0), ValueError, "rank must be"),
        ]:
            with self.assertRaisesRegex(kind, cause):
                call()
