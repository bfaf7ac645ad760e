"""The all-reduce, the router and the DDP hook, against PyTorch's own values and gradients."""

import os
import subprocess
import sys
import threading
import unittest
from itertools import product
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from torch_ranks import (
    DTYPES,
    NAN,
    POLICIES,
    assert_same,
    device_of,
    eighths,
    finish,
    normal,
    on_ranks,
    routed,
    up_to,
)

import sluice
import sluice.torch as st

RANKS = up_to(3)
VIEWS = [
    lambda t: t,
    lambda t: t.transpose(1, 2),
    lambda t: t[:, ::2, 1::3],
    lambda t: t[:, 2:3, 4:5].expand(-1, 7, 3),
    lambda t: t[:, 1, 1:],  # dense, and aligned only to its element
    lambda t: t[:, :0],
    lambda t: t[:, 1, 2],
]


class AllReduce(unittest.TestCase):
    def compare(self, ranks, cases):
        def run(group, mine):
            for x, upstream in cases:
                leaf = mine(x).requires_grad_()
                out = st.all_reduce(leaf, group)
                out.backward(mine(upstream))
                in_order = [sum(t.float().unbind()).to(t.dtype) for t in (x, upstream)]
                assert_same([out, leaf.grad], in_order, (x.dtype, x.shape))

        on_ranks(ranks, run)

    def test_every_type_and_layout(self):
        x, upstream = normal(2, RANKS, 6, 10)
        self.compare(RANKS, [(v(x.to(t)), v(upstream.to(t))) for t, v in product(DTYPES, VIEWS)])

    def test_a_view_that_is_negated_lazily(self):
        def run(group, mine):
            x = mine(eighths(RANKS, 1))
            return st.all_reduce(torch.complex(x, x).conj().imag, group)

        assert_same(on_ranks(RANKS, run)[0], -eighths(RANKS, 1).sum(0))

    def test_two_shot_adds_in_the_same_order(self):
        x = normal(up_to(4), 2**18 + 3)
        got = on_ranks(len(x), lambda group, mine: st.all_reduce(mine(x), group))
        assert_same(got, [sum(x.unbind())] * len(x))


class Router(unittest.TestCase):
    def compare(self, ranks, cases):
        def run(group, mine):
            for x, upstream, settings in cases:
                everyone = x.detach().requires_grad_()
                expected, counters = routed(everyone, **settings)
                expected.backward(upstream.float().sum(0))

                leaf, there = mine(x).requires_grad_(), dict(settings)
                if "weights" in there:
                    there["weights"] = there["weights"].to(leaf.device)
                out, telemetry = st.route(leaf, group, **there)
                out.backward(mine(upstream))
                label = x.dtype, x.shape, settings
                assert_same(out, expected.to(x.dtype), label)
                assert_same(leaf.grad, everyone.grad[group.rank], label)
                self.assertEqual([counter.tolist() for counter in telemetry], counters, label)
                self.assertFalse(any(counter.requires_grad for counter in telemetry))

        on_ranks(ranks, run)

    def test_every_type_and_policy_as_a_sum_and_a_mean(self):
        cases, weights = [], torch.tensor([16.0, -0.5, 1.5][:RANKS])
        for dtype, damaged in product(DTYPES, (False, True)):
            x, upstream = eighths(2, RANKS, 27).to(dtype)
            x[0, 1] = 2.0**12 if dtype == torch.float16 else 2.0**124  # overflows at weight 16
            if damaged:
                x[-1, 0], x[-1, -1], upstream[0, 0] = NAN, torch.finfo(dtype).max, NAN
            for policy, mean in product(POLICIES, (False, True)):
                cases.append((x, upstream, {"policy": policy, "weights": weights, "mean": mean}))
        self.compare(RANKS, cases)

    def test_every_layout_and_a_limit(self):
        x, upstream = eighths(2, RANKS, 6, 10)
        self.compare(
            RANKS,
            [
                (v(x), v(upstream), {"policy": p, "limit": 3.5})
                for v, p in product(VIEWS, POLICIES[1:3])
            ],
        )

    def test_two_shot_in_both_passes(self):
        x, upstream = eighths(2, up_to(4), 2**18 + 3)
        x[-1, ::1000] = NAN
        self.compare(len(x), [(x, upstream, {"mean": True})])


class Mistakes(unittest.TestCase):
    def test_bad_arguments_are_named_and_cost_nothing(self):
        def run(group, mine):
            x = mine(torch.ones(1, 3))
            for call, kind, cause in [
                (lambda: st.all_reduce([1.0], group), TypeError, "must be a tensor, not list"),
                (lambda: st.all_reduce(x.double(), group), TypeError, "x is float64"),
                (lambda: st.all_reduce(x.to_sparse(), group), TypeError, "sparse"),
                (lambda: st.all_reduce(x.to("meta"), group), ValueError, "x is on meta"),
                (lambda: st.route(x.int(), group), TypeError, "x is int32"),
                (lambda: st.route(x, group, "some"), ValueError, "policy is 'some'"),
                (lambda: st.route(x, group, limit=NAN), ValueError, "limit must be 0 or more"),
                (lambda: st.route(x, group, weights=x), ValueError, r"\[3\], and must have \[1\]"),
                (lambda: st.route(x, group, weights=x[:1].half()), TypeError, "weights is .*16"),
                (
                    lambda: st.route(x, group, weights=x[:1].to("meta")),
                    ValueError,
                    "weights is on meta",
                ),
                (
                    lambda: st.route(x, group, weights=x[:1].clone().requires_grad_()),
                    ValueError,
                    "detach",
                ),
            ]:
                with self.assertRaisesRegex(kind, cause):
                    call()
            with self.assertRaisesRegex(TypeError, "no forward-mode derivative"):
                torch.func.jvp(lambda x: st.all_reduce(x, group), (x,), (x,))
            assert_same(st.all_reduce(x, group), x)
            group.close()
            with self.assertRaisesRegex(sluice.Error, "the group is closed"):
                st.all_reduce(x, group)

        on_ranks(1, run)

    def test_ranks_that_disagree_all_hear_why(self):
        everyone = threading.Barrier(2, timeout=60)
        for odd, cause in [
            (lambda x, group: st.route(x[:7], group), "count"),
            (lambda x, group: st.route(x.view(2, 4), group), "hash of the shape"),
            (lambda x, group: st.route(x.half(), group), "type"),
            (lambda x, group: st.route(x, group, "element"), "policy"),
            (st.all_reduce, '"all-reduce" on rank 1'),
        ]:

            def run(group, mine, odd=odd, cause=cause):
                with self.assertRaisesRegex(sluice.Error, f"disagree.*{cause}"):
                    (odd if group.rank == 1 else st.route)(mine(torch.ones(2, 8)), group)
                    finish(group)
                everyone.wait()

            on_ranks(2, run)

    def test_a_rank_that_skips_the_backward_pass_is_named(self):
        def run(group, mine):
            out, _ = st.route(mine(torch.ones(2, 3)).requires_grad_(), group)
            if group.rank == 0:
                out.sum().backward()
            finish(group)

        with self.assertRaisesRegex(sluice.Error, "deadline; nothing came from rank 1"):
            on_ranks(2, run, timeout_ms=2000)


def gloo_group(store, rank, ranks):
    """A real process group, of which a process may have one for each thread."""
    group = dist.ProcessGroup(store, rank, ranks)
    backend = dist.ProcessGroupGloo(store, rank, ranks)
    group._set_default_backend(dist.ProcessGroup.BackendType.GLOO)
    for device in ("cpu", "cuda"):
        group._register_backend(torch.device(device), dist.ProcessGroup.BackendType.GLOO, backend)
    return group


class Distributed(unittest.TestCase):
    def setUp(self):
        loopback = mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo")
        loopback.start()
        self.addCleanup(loopback.stop)
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        self.addCleanup(dist.destroy_process_group)

    def test_a_group_is_made_from_a_process_group(self):
        with st.connect(device=0) as group:
            x = eighths(5).to(device_of(group))
            assert_same(st.all_reduce(x, group), x)
        with self.assertRaisesRegex(ValueError, "not in the process group"):
            st.connect(dist.GroupMember.NON_GROUP_MEMBER, 0)

    def test_one_ranks_failure_to_build_is_raised_with_its_rank(self):
        with self.assertRaisesRegex(sluice.UnsupportedError, "rank 0: CUDA cannot use GPU 99"):
            st.connect(device=99)

    def test_a_process_for_each_gpu(self):
        """The simulator holds all ranks in one process, so there it has one."""
        launcher = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node"
        script = Path(__file__).with_name("torch_process.py")
        command = [sys.executable, *launcher.split(), str(torch.cuda.device_count() or 1), script]
        done = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("rank 0 agrees", done.stdout)

    def test_the_hook_gives_ddps_mean_and_then_leaves_out_the_rank_with_nan(self):
        store, inputs = dist.HashStore(), eighths(3, 4, 5)

        def run(group, mine):
            process_group, models = gloo_group(store, group.rank, 3), []
            for _ in range(2):
                layer = torch.nn.Linear(5, 2, device=device_of(group))
                models.append(
                    torch.nn.parallel.DistributedDataParallel(layer, process_group=process_group)
                )
            guard = st.GradientGuard(group)
            models[1].register_comm_hook(guard, st.guard_hook)

            def gradient(model, x):
                model.zero_grad()
                model(x).sum().backward()
                return model.module.weight.grad.cpu()

            torch.testing.assert_close(*(gradient(model, mine(inputs)) for model in models))
            for _ in range(2):
                got = gradient(models[1], mine(inputs) * (NAN if group.rank == 1 else 1))
                assert_same(got, inputs[::2].sum(1).mean(0).expand(2, 5))
            self.assertEqual(guard.bad_per_rank.tolist(), [0, 20, 0])
            self.assertFalse(gradient(models[1], mine(inputs) * NAN).any())
            with self.assertRaisesRegex(ValueError, "would hide an overflow"):
                st.guard_hook(st.GradientGuard(group, "value", loss_scaling=True), None)
            guard.loss_scaling = True
            self.assertTrue(gradient(models[1], mine(inputs) * NAN).isnan().all())
            self.assertTrue(gradient(models[1], mine(inputs)).isfinite().all())

        on_ranks(3, run)
