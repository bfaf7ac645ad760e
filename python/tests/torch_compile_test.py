"""opcheck, torch.compile and CUDA graphs."""

import threading
import unittest
from functools import partial
from unittest import mock

import torch
from torch_ranks import CUDA, NAN, assert_same, device_of, eighths, finish, on_ranks, up_to

import sluice.torch as st
from sluice.torch import _moe

RANKS = up_to(2)


def step(x, group, moe):
    """Every operation. The first all-reduce's result is unused, and must still take place."""
    st.all_reduce(x, group)
    y, telemetry = st.route(x, group, "rank", mean=True)
    y, residual = st.all_reduce_rms_norm(y, st.all_reduce(y, group), y[0], group)
    y = st.merge_attention(y.view(-1, 2, 4), residual[:, :2], group, scatter=False).flatten(1)
    got = moe.dispatch(y, residual[:, :1], (residual[:, :1] > 0).long())
    return moe.combine(got.rows * 2, x.shape[0]), telemetry.dropped


def inputs(tokens, seed):
    x = eighths(RANKS, tokens, 8, seed=seed)
    x[1:, 0, 0] = NAN if seed % 2 else 0
    return x


def paired(op, before=lambda: None, after=lambda: None):
    kernel = op._backend_fns[None]

    def both(*arguments):
        before()
        result = kernel(*arguments)
        after()
        return result

    return mock.patch.dict(op._backend_fns, {None: both})


class Opcheck(unittest.TestCase):
    def test_every_operation(self):
        def run(group, mine):
            ops, name = torch.ops.sluice, group._name
            x = mine(eighths(1, 3, 2, 8))
            leaf, weights = x.clone().requires_grad_(), x[0, 0, :1]
            for op, arguments in [
                (ops.all_reduce, (leaf, name)),
                (ops.route, (leaf, weights, name, "rank", True, None)),
                (ops.route, (leaf.mT, None, name, "value", False, 2.0)),
                (ops.route_gradient, (x, None, x, name, "element", True, 2.0)),
                (ops.all_reduce_rms_norm, (x, x, x[0, 0], name, 1e-6, False)),
                (ops.merge_attention, (x, x[..., 0], name, 1, True)),
            ]:
                self.assertEqual(set(torch.library.opcheck(op, arguments).values()), {"SUCCESS"})

        on_ranks(1, run)

    def test_moe(self):
        """opcheck repeats one call, so the other half of the layer is made to go with it."""

        def run(group, mine):
            x = mine(eighths(1, 2, 128))
            routing = x[:, :1].clone(), torch.zeros_like(x[:, :1], dtype=torch.int32)
            for layout, results in (("expert-major", x[None]), ("rank-major", x)):
                moe = st.MoE(group, 2, 128, 1, 1, x.dtype, layout=layout)
                dispatch = torch.ops.sluice.moe_dispatch.default, (x, *routing, moe._name)
                combine = torch.ops.sluice.moe_combine.default, (results, 2, moe._name)
                with paired(_moe._moe_dispatch, after=partial(moe.combine, results, 2)):
                    self.assertEqual(set(torch.library.opcheck(*dispatch).values()), {"SUCCESS"})
                with paired(_moe._moe_combine, before=partial(moe.dispatch, x, *routing)):
                    self.assertEqual(set(torch.library.opcheck(*combine).values()), {"SUCCESS"})

        on_ranks(1, run)


class Compile(unittest.TestCase):
    def setUp(self):
        torch.compiler.reset()

    def inductor_then(self, wait):
        """A back end whose graphs first wait, so that no deadline runs while a rank compiles."""

        def backend(graph, examples):
            with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
                function = torch._inductor.compile(graph, examples)
            return lambda *arguments: (wait(), function(*arguments))[1]

        return backend

    def test_every_operation_in_one_graph_while_the_tokens_change(self):
        backend = self.inductor_then(threading.Barrier(RANKS, timeout=600).wait)

        def run(group, mine):
            moe = st.MoE(group, 4, 8, 2, 1, torch.float32)
            fast = torch.compile(step, backend=backend, fullgraph=True, dynamic=True)
            for seed, tokens in enumerate((3, 4, 2)):
                x = mine(inputs(tokens, seed))
                assert_same(fast(x, group, moe), step(x, group, moe))

        on_ranks(RANKS, run)

    def test_a_compiled_rank_keeps_the_calls_of_an_eager_one_in_both_passes(self):
        def loss(x, group):
            st.all_reduce(x[0].detach(), group)
            return st.all_reduce(st.route(2 * x, group, limit=6.0)[0], group).square().sum()

        compiled = threading.Event()
        fast = torch.compile(loss, backend=self.inductor_then(compiled.set), fullgraph=True)

        def gradient(function, group, x):
            return torch.autograd.grad(function(x.requires_grad_(), group), x)[0]

        def run(group, mine):
            x = mine(inputs(3, 1))
            self.assertTrue(group.rank == 0 or compiled.wait(600))
            assert_same(gradient(loss if group.rank else fast, group, x), gradient(loss, group, x))

        on_ranks(RANKS, run)

    def test_independent_calls_keep_their_order(self):
        """To save memory, Inductor would start with the call whose result is unused."""

        def both(x, y, group):
            total = st.all_reduce(x, group)
            st.all_reduce(y, group)
            return total

        compiled = threading.Event()
        fast = torch.compile(both, backend=self.inductor_then(compiled.set), fullgraph=True)

        def run(group, mine):
            x = mine(torch.ones(RANKS, 2))
            self.assertTrue(group.rank == 0 or compiled.wait(600))
            assert_same((both if group.rank else fast)(x, 100 * x, group), RANKS * x)

        on_ranks(RANKS, run)

    def test_a_combine_stays_ahead_of_the_next_dispatch(self):
        def run(group, mine):
            moe, x = st.MoE(group, 2, 8, 1, 1, torch.float32), mine(torch.ones(1, 2, 8))
            routing = x[:, :1].clone(), torch.zeros_like(x[:, :1], dtype=torch.int32)

            def pipelined(results, x, weights, ids):
                return moe.combine(results, 2), moe.dispatch(x, weights, ids).rows

            moe.dispatch(x, *routing)
            got = torch.compile(pipelined, fullgraph=True)(3 * x[None], 2 * x, *routing)
            assert_same(got, (3 * x, 2 * x[None]))

        on_ranks(1, run)


@unittest.skipUnless(CUDA, "needs CUDA tensors")
class Graphs(unittest.TestCase):
    def test_every_operation_replays_on_new_inputs(self):
        one_at_a_time, captured = threading.Lock(), threading.Barrier(RANKS, timeout=600)

        def run(group, mine):
            moe, x = st.MoE(group, 4, 8, 2, 1, torch.float32), mine(inputs(3, 0))
            step(x, group, moe)
            finish(group)
            graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
            captured.wait()
            with one_at_a_time, torch.cuda.graph(graph, stream=stream):
                outputs = step(x, group, moe)
            captured.wait()
            for seed in range(1, 6):
                x.copy_(mine(inputs(3, seed)))
                graph.replay()
                finish(group)
                assert_same(outputs, step(x, group, moe))

        on_ranks(RANKS, run)

    def test_a_call_returns_before_its_peer_has_made_it(self):
        returned = threading.Event()

        def run(group, mine):
            x = mine(torch.ones(2, 8))
            self.assertTrue(group.rank == 0 or returned.wait(30))
            out = st.all_reduce(x, group)
            returned.set()
            assert_same(out, 2 * x)

        on_ranks(2, run)

    def test_a_tensor_on_another_gpu_is_refused(self):
        def run(group, _):
            with self.assertRaisesRegex(ValueError, f"and the group on {device_of(group)}"):
                st.all_reduce(torch.ones(1, device=1 - group.device), group)

        on_ranks(2, run)
