"""The fused norm and the attention merge, which have no gradient."""

import math
from typing import Literal, overload

import torch
from torch import Tensor

from sluice._group import Group
from sluice._native import Op, whole_number
from sluice.torch._launch import launch, operation, require, require_device

_BASE_E, _BASE_2 = 1, 2  # of sl_base


@operation
def _all_reduce_rms_norm(
    x: Tensor, residual: Tensor | None, weight: Tensor, group: str, eps: float, plus_one: bool
) -> tuple[Tensor, Tensor]:
    outputs = _normalized(x)
    launch(
        group,
        Op.NORM,
        [x, residual, weight],
        outputs,
        tokens=whole_number("the tokens", math.prod(x.shape[:-1])),
        width=x.shape[-1],
        epsilon=eps,
        gain_is_f32=weight.dtype == torch.float32,
        gain_plus_one=plus_one,
    )
    return outputs


@operation
def _merge_attention(
    output: Tensor, lse: Tensor, group: str, owners: int, base_e: bool
) -> tuple[Tensor, Tensor]:
    outputs = _merged(output, lse, group, owners)
    tokens, heads, width = (whole_number("a size of output", size) for size in output.shape)
    launch(
        group,
        Op.MERGE,
        [output, lse],
        outputs,
        tokens=tokens,
        heads=heads,
        width=width,
        base=_BASE_E if base_e else _BASE_2,
        scatters=owners > 1,
    )
    return outputs


def _normalized(x: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(x.shape)


def _merged(
    output: Tensor, lse: Tensor, _group: str, owners: int, *_: object
) -> tuple[Tensor, Tensor]:
    tokens, heads, width = output.shape
    return output.new_empty(tokens, heads // owners, width), lse.new_empty(tokens, heads // owners)


_all_reduce_rms_norm.register_fake(_normalized)
_merge_attention.register_fake(_merged)


def all_reduce_rms_norm(
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    group: Group,
    eps: float = 1e-6,
    *,
    plus_one: bool = False,
) -> tuple[Tensor, Tensor]:
    """Returns rms_norm(new) * weight and new, where new is all_reduce(x) + residual.

    x and residual are [..., hidden]. weight is [hidden], in x's type or float32. With plus_one the
    factor is 1 + weight, as in Gemma.
    """
    require("x", x)
    if x.dim() == 0 or x.shape[-1] == 0:
        raise ValueError(f"x has the shape {list(x.shape)}, and must have a hidden size last")
    if residual is not None:
        require("residual", residual, [x.dtype], x.shape)
    require("weight", weight, [x.dtype, torch.float32], x.shape[-1:])
    require_device(group.device, x=x, residual=residual, weight=weight)
    if not eps >= 0:
        raise ValueError(f"eps must be 0 or more, not {eps}")
    norm, new = _all_reduce_rms_norm(x, residual, weight, group._name, eps, plus_one)
    return norm, new


@overload
def merge_attention(
    output: Tensor,
    lse: Tensor,
    group: Group,
    *,
    return_lse: Literal[False] = ...,
    is_lse_base_on_e: bool = ...,
    scatter: bool = ...,
) -> Tensor: ...
@overload
def merge_attention(
    output: Tensor,
    lse: Tensor,
    group: Group,
    *,
    return_lse: Literal[True],
    is_lse_base_on_e: bool = ...,
    scatter: bool = ...,
) -> tuple[Tensor, Tensor]: ...
def merge_attention(
    output: Tensor,
    lse: Tensor,
    group: Group,
    *,
    return_lse: bool = False,
    is_lse_base_on_e: bool = True,
    scatter: bool = True,
) -> Tensor | tuple[Tensor, Tensor]:
    """Merges attention over the ranks' shards of the keys, by its log-sum-exp.

    output is [tokens, heads, dim], and lse float32 [tokens, heads]. Each rank gets its run of
    heads / ranks heads, or without scatter all. A shard whose lse is not finite is left out.
    """
    require("output", output)
    if output.dim() != 3 or output.shape[1] == 0 or output.shape[2] == 0:
        raise ValueError(
            f"output has the shape {list(output.shape)}, and must be [tokens, heads, dim]"
        )
    require("lse", lse, [torch.float32], output.shape[:2])
    require_device(group.device, output=output, lse=lse)
    owners = group.ranks if scatter else 1
    if output.shape[1] % owners != 0:
        raise ValueError(f"{owners} ranks cannot share {output.shape[1]} heads equally")
    merged: tuple[Tensor, Tensor] = _merge_attention(
        output, lse, group._name, owners, is_lse_base_on_e
    )
    return merged if return_lse else merged[0]
