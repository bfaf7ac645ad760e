"""A group from a process group, and the hook for DistributedDataParallel."""

from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import GradBucket

from sluice import _native
from sluice._errors import Error
from sluice._group import TIMEOUT_MS, Group, unique_id
from sluice.torch._reduce import route


def connect(
    process_group: "dist.ProcessGroup | None" = None,
    device: int | None = None,
    *,
    timeout_ms: int = TIMEOUT_MS,
) -> Group:
    """Makes a group of a process group's ranks, whatever its back end. Collective.

    device is this rank's GPU; by default PyTorch's current one.
    """
    rank = dist.get_rank(process_group)
    if rank < 0:
        raise ValueError("this rank is not in the process group")
    if device is None:
        device = torch.cuda.current_device()
    outcome: bytes | Exception
    try:
        _native.load(_native.whole_number("device", device))  # the build may fail on one rank alone
        outcome = unique_id(device) if rank == 0 else b""
    except (Error, ValueError) as error:
        outcome = error
    outcomes: list[Any] = [None] * dist.get_world_size(process_group)
    with torch.cuda.device(device if 0 <= device < torch.cuda.device_count() else -1):
        dist.all_gather_object(outcomes, outcome, process_group)
    for source, theirs in enumerate(outcomes):
        if isinstance(theirs, Exception):
            raise type(theirs)(f"rank {source}: {theirs}")
    return Group.connect(outcomes[0], rank, len(outcomes), device, timeout_ms=timeout_ms)


@dataclass
class GradientGuard:
    """The state of `guard_hook`. policy and limit are those of `route`, for each bucket.

    loss_scaling: set it with a GradScaler. A bucket of which nothing was kept is then NaN and not
        zero, so that the scaler backs off. It needs the policy "rank" or "all".
    bad_per_rank: adds up each rank's bad values, from the first bucket until you zero it.
    """

    group: Group
    policy: str = "rank"
    limit: float | None = None
    loss_scaling: bool = False
    bad_per_rank: Tensor | None = field(default=None, init=False)


def guard_hook(state: GradientGuard, bucket: GradBucket) -> torch.futures.Future[Tensor]:
    """For `register_comm_hook`: averages each bucket over the gradients that are good."""
    if state.loss_scaling and state.policy in ("value", "element"):
        raise ValueError(
            f'policy is "{state.policy}", which would hide an overflow from the scaler: '
            'with loss_scaling use "rank" or "all"'
        )
    mean, telemetry = route(
        bucket.buffer(), state.group, state.policy, mean=True, limit=state.limit
    )
    if state.loss_scaling:
        mean.masked_fill_(telemetry.dropped == telemetry.values, torch.nan)
    if state.bad_per_rank is None:
        state.bad_per_rank = torch.zeros_like(telemetry.bad_per_rank)
    state.bad_per_rank.add_(telemetry.bad_per_rank)
    future: torch.futures.Future[Tensor] = torch.futures.Future(
        devices=[mean.device] if mean.is_cuda else None
    )
    future.set_result(mean)
    return future
