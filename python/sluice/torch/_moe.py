"""MoE dispatch and combine, in the layouts that serving engines' GEMMs take."""

import ctypes
import threading
from typing import NamedTuple

import torch
from torch import Tensor

from sluice import _native
from sluice._errors import Error, UnsupportedError
from sluice._group import Group, Handle
from sluice._native import Op, whole_number
from sluice.torch._launch import launch, operation, require, require_device

_LAYOUTS = ("rank-major", "expert-major")
_SCALES = {None: -1, "float32": 0, "ue8m0": 1}  # as an sl_format
_Five = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]


class Dispatched(NamedTuple):
    """What a rank receives: N = ranks * max_tokens rows, for L local experts and K choices.

    A row that holds no token is not written.
    """

    rows: Tensor  # [L, N, hidden] in expert-major, or [N, hidden]
    scales: Tensor | None  # with fp8: [..., N, hidden / 128] float32, or four UE8M0 to an int32
    counts: Tensor  # int32 [L]
    topk_ids: Tensor | None  # in rank-major: int32 [N, K], and -1 unless the expert is local
    topk_weights: Tensor | None  # in rank-major: float32 [N, K]


class _Buffer(Handle):
    """Also knows the open call's tokens, for the combine writes a row for each."""

    shape: _native.MoeShape
    tokens: int | None = None


def _buffer(name: str) -> _Buffer:
    buffer = Handle.named(name)
    assert isinstance(buffer, _Buffer)
    return buffer


@operation
def _moe_dispatch(x: Tensor, topk_weights: Tensor, topk_ids: Tensor, moe: str) -> _Five:
    buffer = _buffer(moe)
    buffer.check()
    if buffer.tokens is not None:
        raise ValueError("the last dispatch has not been combined: to overlap two, make two MoE")
    outputs = _received(x, topk_weights, topk_ids, moe)
    inputs = [x, topk_weights, topk_ids]
    launch(
        moe,
        Op.DISPATCH,
        inputs,
        outputs,
        tokens=len(x),
        ids_are_64_bit=topk_ids.dtype == torch.int64,
    )
    buffer.tokens = len(x)
    return outputs


@operation
def _moe_combine(results: Tensor, tokens: int, moe: str) -> Tensor:
    buffer = _buffer(moe)
    buffer.check()
    if buffer.tokens is None:
        raise ValueError("there is no dispatch to combine")
    if buffer.tokens != tokens:
        raise ValueError(f"tokens is {tokens}, and the dispatch had {buffer.tokens}")
    out = _combined(results, tokens)
    launch(moe, Op.COMBINE, [results], [out])
    buffer.tokens = None
    return out


def _received(x: Tensor, topk_weights: Tensor, topk_ids: Tensor, moe: str) -> _Five:
    buffer = _buffer(moe)
    shape, rows = buffer.shape, buffer.ranks * buffer.shape.max_tokens
    matrices = [shape.local_experts] if shape.expert_major else []
    scales = [shape.scale_words, shape.scale_rows][:: 1 if shape.expert_major else -1]
    choices = 0 if shape.expert_major else rows, shape.top_k
    return (
        x.new_empty(
            *matrices,
            rows,
            shape.hidden,
            dtype=x.dtype if shape.format < 0 else torch.float8_e4m3fn,
        ),
        x.new_empty(*matrices, *scales, dtype=torch.int32 if shape.format > 0 else torch.float32),
        x.new_empty(shape.local_experts, dtype=torch.int32),
        x.new_empty(choices, dtype=torch.int32),
        x.new_empty(choices, dtype=torch.float32),
    )


def _combined(results: Tensor, tokens: int, *_: object) -> Tensor:
    return results.new_empty(tokens, results.shape[-1])


_moe_dispatch.register_fake(_received)
_moe_combine.register_fake(_combined)


class MoE:
    """A buffer for the layers of one shape. Making it is collective, and its group frees it.

    max_tokens: on one rank in one call.
    experts: on all ranks. This one has local_experts of them, from first_expert on.
    layout: "expert-major" for a masked grouped GEMM, or "rank-major" for a fused MoE kernel.
    fp8: sends tokens as e4m3, with a "float32" or "ue8m0" scale for each 128 values.
    """

    def __init__(
        self,
        group: Group,
        max_tokens: int,
        hidden: int,
        experts: int,
        top_k: int,
        dtype: torch.dtype,
        *,
        layout: str = "expert-major",
        fp8: str | None = None,
    ) -> None:
        sizes = {"max_tokens": max_tokens, "hidden": hidden, "experts": experts, "top_k": top_k}
        shape = _native.MoeShape(*(whole_number(name, size, 1) for name, size in sizes.items()))
        if layout not in _LAYOUTS:
            raise ValueError(f"layout is {layout!r}, and must be {' or '.join(_LAYOUTS)}")
        if fp8 not in _SCALES:
            raise ValueError(f"fp8 is {fp8!r}, and must be None, float32 or ue8m0")
        shape.type, shape.format = _native.type_number("dtype", dtype), _SCALES[fp8]
        shape.expert_major = self._expert_major = layout == "expert-major"
        unit = 128 if fp8 else 16 // dtype.itemsize
        if hidden % unit != 0:
            raise ValueError(f"hidden is {hidden}, and must be a multiple of {unit}")
        if not group._comm:
            raise UnsupportedError("MoE needs a group over a communicator, not over pointers")

        library = Handle.named(group._name).library
        try:
            if group._threads is not None:  # NCCL would wait for ever for a rank that has left
                group._threads.wait()
        except threading.BrokenBarrierError:
            raise Error("a rank returned or was aborted before it made this MoE") from None
        buffer = _Buffer(
            library, "sluice_open_moe", group._comm, group._timeout_ms, ctypes.byref(shape)
        )
        buffer.shape = shape
        group._handles.append(buffer)
        self._name, self._device, self._dtype, self._fp8 = buffer.name, group.device, dtype, fp8
        self._rows, self._hidden, self._top_k = group.ranks * max_tokens, hidden, top_k
        self.max_tokens = max_tokens
        self.first_expert: int = shape.first_expert
        self.local_experts: int = shape.local_experts

    def dispatch(self, x: Tensor, topk_weights: Tensor, topk_ids: Tensor) -> Dispatched:
        """Sends each of x's tokens, which may be none, to its experts. An id of -1 is skipped.

        So is any other id that is no expert's, and `invalid_ids` counts those.
        """
        require("x", x, [self._dtype])
        if x.dim() != 2 or x.shape[0] > self.max_tokens or x.shape[1] != self._hidden:
            wanted = f"[at most {self.max_tokens}, {self._hidden}]"
            raise ValueError(f"x has the shape {list(x.shape)}, and must have {wanted}")
        require("topk_weights", topk_weights, [torch.float32], [x.shape[0], self._top_k])
        require("topk_ids", topk_ids, [torch.int32, torch.int64], topk_weights.shape)
        require_device(self._device, x=x, topk_weights=topk_weights, topk_ids=topk_ids)
        rows, scales, counts, ids, weights = _moe_dispatch(x, topk_weights, topk_ids, self._name)
        if self._expert_major:
            scales, ids, weights = scales.mT[:, : self._rows], None, None
        elif self._fp8 == "float32":
            scales = scales[:, : self._hidden // 128]
        return Dispatched(rows, scales if self._fp8 else None, counts, ids, weights)

    def combine(self, results: Tensor, tokens: int) -> Tensor:
        """Returns [tokens, hidden] for the tokens of the last dispatch.

        results has the shape of its rows. In expert-major they are the experts' own, and are
        weighted here. In rank-major each is already the weighted sum over the local experts.
        """
        matrices = [self.local_experts] if self._expert_major else []
        require("results", results, [self._dtype], [*matrices, self._rows, self._hidden])
        require_device(self._device, results=results)
        out: Tensor = _moe_combine(results, tokens, self._name)
        return out

    def invalid_ids(self) -> int:
        """How many ids of this rank's finished dispatches were neither an expert's nor -1."""
        buffer, count = _buffer(self._name), ctypes.c_uint64()
        buffer.library.sluice_invalid_ids(buffer.address, ctypes.byref(count))
        return count.value
