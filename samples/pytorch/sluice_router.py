# The linters' environment has no PyTorch, so its classes and decorators have no types there.
# mypy: disable-error-code="import-not-found,misc,untyped-decorator"
"""The ingress router as a differentiable PyTorch operation, on a process group's communicator.

    with Router() as router:
        y, telemetry = router(x, policy="rank", mean=True)
        loss(y).backward()

Making a router, calling it, the backward pass and closing it are collectives: every rank of the
group does them, in one order, with the same shapes and settings.
"""

import ctypes
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import sluice_binding as binding
import torch
import torch.distributed as dist
from sluice_binding import RouterError, UnsupportedError

__all__ = ["Router", "RouterError", "Telemetry", "UnsupportedError"]

_TYPES = {getattr(torch, name): number for number, name in enumerate(binding.TYPES)}


class Telemetry(NamedTuple):
    """One call's counters: int64 tensors on the GPU, alike on every rank, with no gradient."""

    values: torch.Tensor  # offered: elements times ranks
    dropped: torch.Tensor  # values that were left out of the sum
    overflowed: torch.Tensor  # results that became 0
    faulted: torch.Tensor  # results whose round had a fault
    bad_per_rank: torch.Tensor

    @property
    def drop_rate(self) -> torch.Tensor:
        return self.dropped / self.values.clamp(min=1)

    @property
    def integrity(self) -> torch.Tensor:
        """Whether nothing was bad, overflowed or faulted."""
        return (self.dropped | self.overflowed | self.faulted) == 0


class _Route(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: torch.Tensor,
        weights: torch.Tensor | None,
        router: "Router",
        settings: dict[str, float],
    ) -> tuple[torch.Tensor, torch.Tensor]:
        out = x.new_empty(x.shape)
        counters = x.new_empty(binding.TELEMETRY_WORDS, dtype=torch.int64)
        buffers = {"input": x, "weights": weights, "out": out, "telemetry": counters}
        router._run(router._channel.forward, settings, buffers)
        ctx.save_for_backward(x, weights)
        ctx.router, ctx.settings = router, settings
        ctx.mark_non_differentiable(counters)
        return out, counters

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(
        ctx: Any, upstream: torch.Tensor, _: torch.Tensor
    ) -> tuple[torch.Tensor, None, None, None]:
        x, weights = ctx.saved_tensors
        out = x.new_empty(x.shape)
        buffers = {"input": _dense(x), "weights": weights, "out": out, "upstream": _dense(upstream)}
        ctx.router._run(ctx.router._channel.backward, ctx.settings, buffers)
        return out, None, None, None


class Router:
    """An all-reduce that keeps NaN, infinities and oversized values out of the sum.

    group: an NCCL process group within one node; by default the default group.
    lanes: the 16-byte packs that a rank has in flight. A larger tensor takes several rounds.
    timeout_ms: how long a rank waits for a peer before that is a fault.
    wait: whether each pass waits for its kernel, and so raises its own fault. If not, a later
        pass or check() raises it, and the results in between are wrong.
    library: the path of libsluice_router.so; by default beside this file.
    """

    def __init__(
        self,
        group: "dist.ProcessGroup | None" = None,
        *,
        lanes: int = 8192,
        timeout_ms: int = 60_000,
        wait: bool = True,
        library: str | Path = binding.LIBRARY,
    ) -> None:
        self._group = _member_group(group)
        self.device = _device_of(self._group)
        self.rank: int = self._group.rank()
        self.ranks: int = self._group.size()
        self._wait = wait
        self._backend = _nccl_backend(self._group, self.device)
        loaded = binding.load(library)
        binding.require_same_nccl(loaded, ctypes.CDLL(torch._C.__file__))

        with torch.cuda.device(self.device):  # _comm_ptr answers for the current device
            self._barrier()  # PyTorch may not make the communicator before its first collective
            self._comm = self._backend._comm_ptr()
            if not self._comm:
                raise RouterError(f"the process group made no NCCL communicator on {self.device}")
            self._channel = binding.Channel(loaded, self._comm, lanes, timeout_ms)

    def __call__(
        self,
        x: torch.Tensor,
        policy: str = "value",
        *,
        weights: torch.Tensor | Sequence[float] | None = None,
        mean: bool = False,
        limit: float | None = None,
    ) -> tuple[torch.Tensor, Telemetry]:
        """Returns the sum over ranks of weight * x for the values that are kept, and its counters.

        policy: what a bad value takes out: its "value", its "element", its "rank" or "all".
        weights: a constant for each rank. A list is copied to the GPU on every call.
        mean: divides each element by the weight that was kept for it.
        limit: a value is bad unless |x| <= limit; by default a tenth of the type's largest.

        Backward sums the ranks' gradients of the output, and passes the sum to the kept values.
        """
        if not isinstance(x, torch.Tensor):
            raise TypeError(f"x must be a tensor, not {type(x).__name__}")
        if x.dtype not in _TYPES:
            raise TypeError(f"x is {x.dtype}: the router takes {', '.join(binding.TYPES)}")
        if x.layout != torch.strided or x.is_nested:
            raise TypeError("x is sparse or nested: the router takes dense tensors")
        if x.device != self.device:
            raise ValueError(f"x is on {x.device}, and the router on {self.device}")
        if policy not in binding.POLICIES:
            raise ValueError(f"the policy is {policy!r}: use one of {', '.join(binding.POLICIES)}")
        settings = {
            "count": x.numel(),
            "type": _TYPES[x.dtype],
            "policy": binding.POLICIES.index(policy),
            "mean": bool(mean),
            "limit": self._channel.default_limit(_TYPES[x.dtype])
            if limit is None
            else float(limit),
        }
        out, counters = _Route.apply(_dense(x), self._weights(weights), self, settings)
        values, dropped, overflowed, faulted = counters[:4]
        return out, Telemetry(values, dropped, overflowed, faulted, counters[4 : 4 + self.ranks])

    def check(self) -> None:
        """Waits for this rank's passes, and raises their first fault."""
        with torch.cuda.device(self.device):
            self._channel.wait()

    def close(self) -> None:
        """Frees the router, before its process group is destroyed.

        After a fault it raises that and frees nothing, since a late peer may still write here.
        """
        if self._channel.closed:
            return
        with torch.cuda.device(self.device):
            self._require_communicator()
            self._channel.wait()
            self._barrier()
            self._channel.close()

    def __enter__(self) -> "Router":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:  # otherwise the peers may never come to close theirs
            self.close()

    def _barrier(self) -> None:
        """Returns once every rank has come, and this GPU has no kernel left."""
        dist.all_reduce(torch.zeros(1, dtype=torch.float32, device=self.device), group=self._group)
        torch.cuda.synchronize(self.device)

    def _require_communicator(self) -> None:
        """The channel's memory goes with the communicator."""
        gone = "the process group's communicator was destroyed or aborted"
        try:
            comm = self._backend._comm_ptr()
        except RuntimeError as error:
            raise RouterError(f"{gone}: {error}") from error
        if comm != self._comm:
            raise RouterError(gone)

    def _weights(self, weights: torch.Tensor | Sequence[float] | None) -> torch.Tensor | None:
        if weights is None:
            return None
        if isinstance(weights, torch.Tensor) and weights.requires_grad:
            raise ValueError("the weights get no gradient: detach them")
        table = torch.as_tensor(weights, dtype=torch.float32, device=self.device)
        if table.shape != (self.ranks,):
            raise ValueError(f"{self.ranks} ranks need a weight each, not {tuple(table.shape)}")
        return _dense(table)

    def _run(
        self,
        queue: Callable[[binding.Call], None],
        settings: dict[str, float],
        buffers: dict[str, torch.Tensor | None],
    ) -> None:
        """Queues a pass on the current stream, as any other operation would be."""
        addresses = {name: t.data_ptr() for name, t in buffers.items() if t is not None}
        with torch.cuda.device(self.device):
            self._require_communicator()
            stream = torch.cuda.current_stream(self.device).cuda_stream
            queue(binding.Call(stream=stream, **settings, **addresses))
            if self._wait:
                self._channel.wait()


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor with its values, and nothing else, at its address."""
    return tensor.to_dense().resolve_neg().contiguous()


def _member_group(group: "dist.ProcessGroup | None") -> "dist.ProcessGroup":
    if not dist.is_available() or not dist.is_nccl_available():
        raise UnsupportedError(f"PyTorch {torch.__version__} was built without NCCL")
    if group is None:
        group = dist.group.WORLD
    if group is None:
        raise RouterError("there is no process group: call init_process_group('nccl') first")
    if group == dist.GroupMember.NON_GROUP_MEMBER:
        raise ValueError("this rank is not in the process group")
    return group


def _device_of(group: "dist.ProcessGroup") -> torch.device:
    if not torch.cuda.is_available():
        raise UnsupportedError("PyTorch finds no GPU")
    return group.bound_device_id or torch.device("cuda", torch.cuda.current_device())


def _nccl_backend(group: "dist.ProcessGroup", device: torch.device) -> Any:
    try:
        backend = group._get_backend(device)
    except RuntimeError as error:
        raise UnsupportedError(f"the process group has no back end for {device}") from error
    while hasattr(backend, "wrapped_pg"):  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
        backend = backend.wrapped_pg
    if not hasattr(backend, "_comm_ptr"):
        raise UnsupportedError(
            f"{type(backend).__name__} of PyTorch {torch.__version__} has no _comm_ptr: "
            "the router needs the NCCL back end of a PyTorch with NCCL 2.28 or later"
        )
    return backend
