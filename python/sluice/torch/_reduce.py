"""The all-reduce and the router, with their gradients."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sluice import _native
from sluice._group import Group
from sluice._native import Op
from sluice.torch._launch import launch, operation, require, require_device


class Telemetry(NamedTuple):
    """One call's counters: int64 tensors that are alike on every rank, and have no gradient."""

    values: Tensor  # offered: elements times ranks
    dropped: Tensor  # values that were left out of the sum
    overflowed: Tensor  # results that became 0
    faulted: Tensor  # results that a fault cost
    bad_per_rank: Tensor


@operation
def _all_reduce(x: Tensor, group: str) -> Tensor:
    out = _like(x)
    launch(group, Op.ALL_REDUCE, [x], [out])
    return out


@operation
def _route(
    x: Tensor, weights: Tensor | None, group: str, policy: str, mean: bool, limit: float | None
) -> tuple[Tensor, Tensor]:
    outputs = _routed(x)
    settings = _native.router_settings(x.dtype, policy, mean, limit)
    launch(group, Op.ROUTE, [x, weights], outputs, **settings)
    return outputs


@operation
def _route_gradient(
    x: Tensor,
    weights: Tensor | None,
    upstream: Tensor,
    group: str,
    policy: str,
    mean: bool,
    limit: float | None,
) -> Tensor:
    out = _like(x)
    settings = _native.router_settings(x.dtype, policy, mean, limit)
    launch(
        group,
        Op.ROUTE_GRADIENT,
        [x, weights, upstream],
        [out],
        **settings,
    )
    return out


def _like(x: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.shape)


def _routed(x: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return _like(x), x.new_empty(_native.TELEMETRY_WORDS, dtype=torch.int64)


def _save_group(ctx: Any, inputs: Sequence[Any], output: object) -> None:
    ctx.group = inputs[1]


def _save_inputs(ctx: Any, inputs: Sequence[Any], output: object) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.settings = inputs[2:]


def _all_reduce_backward(ctx: Any, upstream: Tensor) -> tuple[Any, ...]:
    return _all_reduce(upstream.to_dense(), ctx.group), None


def _route_backward(ctx: Any, upstream: Tensor, _: object) -> tuple[Any, ...]:
    return _route_gradient(*ctx.saved_tensors, upstream.to_dense(), *ctx.settings), *[None] * 5


_all_reduce.register_fake(_like)
_all_reduce.register_autograd(_all_reduce_backward, setup_context=_save_group)
_route.register_fake(_routed)
_route.register_autograd(_route_backward, setup_context=_save_inputs)
_route_gradient.register_fake(_like)


def all_reduce(x: Tensor, group: Group) -> Tensor:
    """The sum over the ranks, as a new tensor. It is added in fp32, in rank order at every size.

    Its gradient is the sum of the ranks' gradients of the result.
    """
    require("x", x)
    require_device(group.device, x=x)
    out: Tensor = _all_reduce(x, group._name)
    return out


def route(
    x: Tensor,
    group: Group,
    policy: str = "value",
    *,
    weights: Tensor | None = None,
    mean: bool = False,
    limit: float | None = None,
) -> tuple[Tensor, Telemetry]:
    """An all-reduce that keeps NaN, infinities and oversized values out, and its counters.

    policy: what a bad value takes out: its "value", its "element", its "rank" or "all".
    weights: a float32 constant for each rank, the same on all.
    mean: divides each element by the weight that was kept for it.
    limit: a value is bad unless |x| <= limit; by default a tenth of the type's largest.
    """
    require("x", x)
    _native.router_settings(x.dtype, policy, mean, limit)
    if weights is not None:
        require("weights", weights, [torch.float32], [group.ranks])
        if weights.requires_grad:
            raise ValueError("the weights get no gradient: detach them")
    require_device(group.device, x=x, weights=weights)
    out, counters = _route(x, weights, group._name, policy, bool(mean), limit)
    values, dropped, overflowed, faulted = counters[: _native.COUNTERS].unbind()
    bad_per_rank = counters[_native.COUNTERS :][: group.ranks]
    return out, Telemetry(values, dropped, overflowed, faulted, bad_per_rank)
