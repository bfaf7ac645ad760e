"""sluice.jax against psum, in values and gradients."""

import contextlib
import os
import unittest
from functools import partial
from itertools import product

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import sluice
import sluice.jax as sj

DTYPES = (jnp.float32, jnp.float16, jnp.bfloat16)
POLICIES = ("value", "element", "rank", "all")
RANKS = min(3, jax.device_count())
MESH = Mesh(jax.devices()[:RANKS], ("r",))


def eighths(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).integers(-32, 33, shape) / 8, jnp.float32)


def routed(x, axis, policy="value", weights=None, mean=False):
    """The router from psum, with its counters."""
    values, total_of = x.astype(jnp.float32), partial(jax.lax.psum, axis_name=axis)
    bad = ~(abs(values) <= float(jnp.finfo(x.dtype).max) / 10)
    out_of = {
        "value": bad,
        "element": total_of(1 * bad) > 0,
        "rank": bad.any(),
        "all": total_of(bad.sum()) > 0,
    }
    keep = ~jnp.broadcast_to(out_of[policy] | (bad & False), x.shape)
    rank, ranks = jax.lax.axis_index(axis), jax.lax.axis_size(axis)
    factor = keep * (1.0 if weights is None else jnp.asarray(weights)[rank])
    total = total_of(factor * jnp.where(keep, values, 0))
    if mean:
        kept = total_of(factor)
        total = jnp.where(kept != 0, total / jnp.where(kept != 0, kept, 1), 0)
    finite = jnp.isfinite(total.astype(x.dtype))
    by_rank = total_of((jnp.arange(ranks) == rank) * bad.sum())
    counters = x.size * ranks, total_of((~keep).sum()), (~finite).sum(), 0, by_rank
    return jnp.where(finite, total, 0).astype(x.dtype), [jnp.uint32(c) for c in counters]


def evaluate(function, x, upstream, mesh=MESH, spec=P("r"), check_vma=True):  # noqa: B008
    """Each device's result and gradient, for a loss on each device."""

    def body(x, upstream):
        out, *counters = jax.tree.leaves(function(x))
        loss = (out * upstream).astype(jnp.float32).sum()
        return [value[None] for value in (loss, out, *counters)]

    def total(x):
        loss, *rest = jax.shard_map(
            body, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=check_vma
        )(x, upstream)
        return loss.sum(), rest

    return [np.float32(leaf) for leaf in jax.tree.leaves(jax.jit(jax.grad(total, has_aux=True))(x))]


class Test(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.group = sj.Group(MESH, "r")
        cls.addClassCleanup(cls.group.close)

    def compare(self, ours, theirs, *arguments, **options):
        got, expected = (evaluate(function, *arguments, **options) for function in (ours, theirs))
        for each in zip(got, expected, strict=True):
            np.testing.assert_array_equal(*each, strict=True)
        self.group.check()


class Values(Test):
    def test_all_reduce_in_every_type_with_and_without_check_vma(self):
        ours, theirs = (
            partial(sj.all_reduce, group=self.group),
            partial(jax.lax.psum, axis_name="r"),
        )
        for dtype, check_vma in product(DTYPES, (True, False)):
            with self.subTest(dtype=dtype, check_vma=check_vma):
                self.compare(
                    ours, theirs, *eighths(2, RANKS, 5, 3).astype(dtype), check_vma=check_vma
                )

    def test_the_router_in_every_type_and_policy(self):
        for number, (dtype, policy) in enumerate(product(DTYPES, POLICIES)):
            x, upstream = eighths(2, RANKS, 27).astype(dtype)
            x = x.at[0, 1].set(2.0**12 if dtype == jnp.float16 else 2.0**124)
            mean, check_vma = number % 3 == 0, number % 5 != 0
            x = x if number == 3 else x.at[-1, 0].set(jnp.nan)
            settings = {
                "policy": policy,
                "weights": [16, 16, 32][:RANKS] if not mean else [2, 2, 4][:RANKS],
                "mean": mean,
            }
            with self.subTest(dtype=dtype, check_vma=check_vma, **settings):
                ours, theirs = (
                    partial(sj.route, group=self.group, **settings),
                    partial(routed, axis="r", **settings),
                )
                self.compare(ours, theirs, x, upstream, check_vma=check_vma)

    def test_transposed_and_empty_arrays(self):
        for shape in [(4, 3), (0, 3)]:
            self.compare(
                lambda x: sj.route(x.T + sj.all_reduce(x.T, self.group), self.group, "rank")[0].T,
                lambda x: jax.lax.psum(x + jax.lax.psum(x, "r"), "r"),
                *eighths(2, RANKS, *shape),
            )

    def test_a_result_is_replicated_and_its_gradient_is_not_multiplied_by_the_ranks(self):
        for function in (sj.all_reduce, lambda *arguments: sj.route(*arguments)[0]):
            total = jax.shard_map(
                lambda x, f=function: f(x, self.group), mesh=MESH, in_specs=P("r"), out_specs=P()
            )
            gradient = jax.jit(jax.grad(lambda x, total=total: total(x).sum()))(jnp.ones(2 * RANKS))
            self.assertEqual(gradient.tolist(), [1] * 2 * RANKS)

    def test_a_pytree_and_a_checkpoint(self):
        self.compare(
            jax.checkpoint(
                lambda x: sj.route(x * sj.all_reduce({"a": x}, self.group)["a"], self.group)[0]
            ),
            lambda x: jax.lax.psum(x * jax.lax.psum(x, "r"), "r"),
            *eighths(2, RANKS, 5),
        )

    @unittest.skipIf(jax.device_count() < 4, "needs 4 devices")
    def test_one_line_of_a_mesh_may_call_alone(self):
        def staged(total):
            return lambda x: total(
                jax.lax.cond(jax.lax.axis_index("a") == 0, total, lambda x: x, x)
            )

        mesh = Mesh(np.array(jax.devices()[:4]).reshape(2, 2), ("a", "b"))
        with sj.Group(mesh, "b") as group:
            ours, theirs = partial(sj.all_reduce, group=group), partial(jax.lax.psum, axis_name="b")
            self.compare(
                staged(ours), staged(theirs), *eighths(2, 4, 5), mesh, P(("a", "b")), False
            )

    def test_telemetry_has_no_gradient(self):
        def dropped(x):
            return jnp.float32(sj.route(x, self.group, limit=1.5)[1].dropped)

        count = jax.shard_map(dropped, mesh=MESH, in_specs=P("r"), out_specs=P())
        value, gradient = jax.jit(jax.value_and_grad(count))(jnp.tile(jnp.array([1.0, 2.0]), RANKS))
        self.assertEqual((value, gradient.tolist()), (RANKS, [0] * 2 * RANKS))

    def test_independent_calls_a_scan_and_a_vmap(self):
        def many(total):
            def function(x):
                parts = [total(jnp.tile(x, 40) * k)[..., :9] for k in range(12)]
                scanned = jax.lax.scan(lambda _, row: (None, total(row)), None, x)[1]
                return sum(parts) + scanned + jax.vmap(total, 1, 1)(x)

            return function

        ours, theirs = (
            partial(sj.all_reduce, group=self.group),
            partial(jax.lax.psum, axis_name="r"),
        )
        self.compare(many(ours), many(theirs), *eighths(2, 2 * RANKS, 9))

    def test_calls_that_xla_runs_concurrently_are_not_confused(self):
        def many(total):
            once = jax.jit(lambda x: total((x @ x.T)[:1, :9]))
            return lambda x: sum(k * once(jnp.tile(x, (300, 40)) * k) for k in range(1, 7))

        ours, theirs = (
            partial(sj.all_reduce, group=self.group),
            partial(jax.lax.psum, axis_name="r"),
        )
        for seed in range(3):
            self.compare(many(ours), many(theirs), *jnp.sign(eighths(2, RANKS, 9, seed=seed)))

    @unittest.skipIf(jax.device_count() < 4, "needs 4 devices")
    def test_either_axis_of_a_mesh(self):
        mesh = Mesh(np.array(jax.devices()[:4])[::-1].reshape(2, 2), ("a", "b"))
        x, upstream = eighths(2, 4, 5)
        for axis in mesh.axis_names:
            with sj.Group(mesh, axis) as group:
                self.compare(
                    lambda x, group=group: sj.route(
                        x + sj.all_reduce(x.at[0, 0].set(1), group), group, "element"
                    ),
                    lambda x, axis=axis: routed(
                        x + jax.lax.psum(x.at[0, 0].set(1), axis), axis, "element"
                    ),
                    x.at[3, 0].set(jnp.nan),
                    upstream,
                    mesh,
                    P(("a", "b")),
                )


class Mistakes(Test):
    def run_sharded(self, function, x):
        return jax.jit(jax.shard_map(function, mesh=MESH, in_specs=P("r"), out_specs=P("r")))(
            x
        ).block_until_ready()

    def test_bad_arguments_are_named(self):
        group, x = self.group, jnp.ones((RANKS, RANKS))
        for function, kind, cause in [
            (lambda x: sj.all_reduce(x.astype(int), group), TypeError, "x is int32"),
            (lambda x: sj.route({"a": x}, group), TypeError, "one array, not a dict"),
            (lambda x: sj.route(x, group, "some"), ValueError, "policy is 'some'"),
            (lambda x: sj.route(x, group, limit=-1), ValueError, "limit must be 0 or more"),
            (lambda x: sj.route(x, group, weights=[1] * 4), ValueError, "weights has the shape"),
            (lambda x: sj.route(x, group, weights=x[0]), ValueError, "weights vary along 'r'"),
        ]:
            with self.assertRaisesRegex(kind, cause):
                self.run_sharded(function, x)
        with self.assertRaisesRegex(ValueError, "in a shard_map over the group's whole mesh"):
            sj.all_reduce(x, group)
        other = Mesh(MESH.devices[None], ("q", "r"))
        with self.assertRaisesRegex(ValueError, "whole mesh"):
            jax.shard_map(
                lambda x: sj.all_reduce(x, group), mesh=other, in_specs=P("r"), out_specs=P()
            )(x)
        with self.assertRaisesRegex(ValueError, "and no 'x'"):
            sj.Group(MESH, "x")

    def test_a_gradient_that_jax_has_summed_is_refused_and_the_remedy_names_the_rank(self):
        def mean(x, prepare):
            gradient = jax.grad(lambda w: (w * x).sum())(prepare(jnp.ones(1)))
            y, telemetry = sj.route(gradient, self.group, "rank", mean=True)
            return jnp.append(y, telemetry.bad_per_rank)[None]

        x = jnp.full(RANKS, 2.0).at[-1].set(jnp.nan)
        with self.assertRaisesRegex(ValueError, "x is the same on every rank of 'r'.*pcast"):
            self.run_sharded(partial(mean, prepare=lambda w: w), x)
        vary = partial(jax.lax.pcast, axis_name="r", to="varying")
        got = self.run_sharded(partial(mean, prepare=vary), x)
        self.assertEqual(got[0].tolist(), [2 * (RANKS > 1), *[0] * (RANKS - 1), 1])

    def test_closing_waits_for_work_that_is_under_way(self):
        x = jax.device_put(jnp.ones((600 * RANKS, 600)), jax.NamedSharding(MESH, P("r")))
        with sj.Group(MESH, "r") as group:
            total = jax.shard_map(
                lambda x: sj.all_reduce((x @ x @ x)[0, 0], group),
                mesh=MESH,
                in_specs=P("r"),
                out_specs=P(),
            )
            y = jax.jit(total)(x)
        self.assertEqual(y, RANKS * 600**2)

    def test_a_compiled_function_that_outlives_its_group_is_refused(self):
        with sj.Group(MESH, "r") as group:
            total = jax.jit(
                jax.shard_map(
                    lambda x: sj.all_reduce(x, group), mesh=MESH, in_specs=P("r"), out_specs=P()
                )
            )
            self.assertEqual(total(jnp.ones(RANKS)), RANKS)
        with self.assertRaisesRegex(Exception, "the group is closed"):
            total(jnp.ones(RANKS)).block_until_ready()

    @unittest.skipIf(RANKS < 2, "needs 2 devices")
    def test_ranks_that_disagree_hear_why(self):
        def function(x):
            branches = [lambda x, p=p: sj.route(x, group, p)[0] for p in ("value", "element")]
            return x + jax.lax.cond(jax.lax.axis_index("r") == 0, *branches, x)

        with sj.Group(MESH, "r", timeout_ms=1000) as group:
            with contextlib.suppress(jax.errors.JaxRuntimeError):  # which only host arrays raise
                self.run_sharded(function, jnp.ones(RANKS))
            with self.assertRaisesRegex(sluice.Error, "disagree.*policy"):
                group.check()
