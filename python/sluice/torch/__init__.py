"""PyTorch operations over a `sluice.Group`.

Each is collective: every rank calls the same ones in one order. On CUDA tensors they go to the
current stream and never wait, so a fault is raised by a later call or by `group.check()`. Host
tensors are staged through the rank's GPU, and raise their own fault.
"""

from sluice.torch._distributed import GradientGuard, connect, guard_hook
from sluice.torch._inference import all_reduce_rms_norm, merge_attention
from sluice.torch._moe import Dispatched, MoE
from sluice.torch._reduce import Telemetry, all_reduce, route

__all__ = [
    "Dispatched",
    "GradientGuard",
    "MoE",
    "Telemetry",
    "all_reduce",
    "all_reduce_rms_norm",
    "connect",
    "guard_hook",
    "merge_attention",
    "route",
]
