"""From tensors to a sluice_call."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._inductor import lowering
from torch._inductor.virtualized import V
from torch._library.effects import EffectType
from torch.autograd import forward_ad

from sluice import _native
from sluice._group import Handle


def operation(function: Callable[..., Any]) -> Any:
    """Registers it as torch.ops.sluice.NAME, which a compiler may neither drop nor reorder."""
    op = torch.library.custom_op(
        f"sluice::{function.__name__.lstrip('_')}", function, mutates_args=()
    )
    op.register_effect(EffectType.ORDERED)
    lowering.register_lowering(op._opoverload, type_promotion_kind=None)(_in_order(op._opoverload))
    return op


def _in_order(op: Any) -> Callable[..., Any]:
    """Inductor's lowering of an operation, behind the ordered one before it.

    PyTorch 2.11 to 2.14 files that dependency under a buffer's name, and looks for it under an
    operation's. So it would swap independent calls, and one rank's first would meet another's
    second.
    """
    call = lowering.fallback_handler(op, add_to_fallback_set=False)

    def lower(*arguments: Any, **options: Any) -> Any:
        graph, first = V.graph, len(V.graph.operations)
        outputs = call(*arguments, **options)
        if before := graph.effectful_ops.get(EffectType.ORDERED):
            for node in graph.operations[first:]:
                graph.additional_star_deps[node.get_operation_name()].add(before.get_name())
        return outputs

    return lower


def require(
    name: str,
    tensor: Tensor,
    dtypes: Sequence[torch.dtype] = (),
    shape: Sequence[int] | None = None,
) -> None:
    """Raises unless it is a dense tensor of such a type, by default any that is summed."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{name} is sparse or nested, and must be dense")
    if forward_ad.unpack_dual(tensor).tangent is not None:
        raise TypeError(f"{name} has a tangent, and there is no forward-mode derivative")
    if not dtypes:
        _native.type_number(name, tensor.dtype)
    elif tensor.dtype not in dtypes:
        raise TypeError(f"{name} is {tensor.dtype}, and must be {' or '.join(map(str, dtypes))}")
    if shape is not None and tuple(tensor.shape) != tuple(shape):
        raise ValueError(f"{name} has the shape {list(tensor.shape)}, and must have {list(shape)}")


def require_device(gpu: int, **tensors: Tensor | None) -> None:
    """Raises unless all are on the host, or all on the group's GPU."""
    devices = [(name, tensor.device) for name, tensor in tensors.items() if tensor is not None]
    first, device = devices[0]
    if device.type != "cpu" and device != torch.device("cuda", gpu):
        raise ValueError(f"{first} is on {device}, and the group on cuda:{gpu}")
    for name, other in devices:
        if other != device:
            raise ValueError(f"{name} is on {other}, and {first} on {device}")


def launch(
    group: str,
    op: _native.Op,
    inputs: Sequence[Tensor | None],
    outputs: Sequence[Tensor],
    **settings: Any,
) -> None:
    """The first input gives the device and the type, and the outputs are dense."""
    first = inputs[0]
    assert first is not None
    call = _native.Call(op=op, type=_native.type_number("x", first.dtype), **settings)
    if op < _native.Op.DISPATCH:  # the kit compares only the count
        given = (tensor is not None for tensor in inputs)
        gain = call.gain_is_f32, call.gain_plus_one
        call.tag = hash((*first.shape, call.epsilon, *gain, *given)) % 2**32
    if first.is_cuda:
        call.stream = torch.cuda.current_stream(first.device).cuda_stream
    else:
        call.on_host = True

    dense = []  # alive until the launch, after which the allocator's stream order protects them
    for buffer, tensor in zip(call.inputs, inputs, strict=False):
        if tensor is None:
            continue
        dense.append(tensor.resolve_neg().contiguous())
        buffer.data, buffer.bytes = dense[-1].data_ptr(), tensor.nbytes
    for buffer, tensor in zip(call.outputs, outputs, strict=False):
        buffer.data, buffer.bytes = tensor.data_ptr(), tensor.nbytes
    Handle.named(group).run(call)
