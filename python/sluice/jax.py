"""JAX's all-reduce and router, for the body of a `shard_map`.

Their results and gradients have the types and values of `psum`'s, with `check_vma` or without. On
CPU devices the arrays are staged through the GPU of the same number.
"""

import ctypes
import itertools
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import multihost_utils

from sluice import _build, _group, _native
from sluice._native import Op

__all__ = ["Group", "Telemetry", "all_reduce", "route"]

_TARGET = "sluice"
_meshes = itertools.count()


class Telemetry(NamedTuple):
    """One call's counters, alike on every rank. They are uint32, and stop at the largest."""

    values: Array  # offered: elements times ranks
    dropped: Array  # values that were left out of the sum
    overflowed: Array  # results that became 0
    faulted: Array  # results that a fault cost
    bad_per_rank: Array


@cache
def _handlers(operations: str) -> ctypes.CDLL:
    library = ctypes.CDLL(str(_build.xla_handlers(Path(operations), jax.ffi.include_dir())))
    library.sluice_xla_open.argtypes = (
        ctypes.c_int64,
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_uint32,
    )
    library.sluice_xla_close.argtypes = (ctypes.c_int64,)
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(library.sluice_xla_cpu), "cpu")
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(library.sluice_xla_cuda), "CUDA")
    return library


class Group:
    """A group for each line of a mesh's devices along an axis. Every process makes it."""

    def __init__(
        self, mesh: jax.sharding.Mesh, axis: str, *, timeout_ms: int = _group.TIMEOUT_MS
    ) -> None:
        if axis not in mesh.axis_names:
            raise ValueError(f"the mesh has the axes {mesh.axis_names}, and no {axis!r}")
        self.axis, self._shape = axis, tuple(mesh.shape.items())
        self.ranks: int = mesh.shape[axis]
        if mesh.is_multi_process and mesh.devices.flat[0].platform == "cpu":
            raise ValueError("a mesh of CPU devices must lie in one process")
        self._number, self._devices = next(_meshes), mesh.local_devices
        lines = np.moveaxis(mesh.devices, mesh.axis_names.index(axis), -1).reshape(-1, self.ranks)
        gpus = [device.local_hardware_id for device in mesh.local_devices]
        libraries = [_native.load(gpu) for gpu in gpus]
        self._handlers = _handlers(libraries[0]._name)

        identifiers = np.stack([np.frombuffer(_group.unique_id(gpus[0]), np.uint8) for _ in lines])
        if mesh.is_multi_process:
            identifiers = np.asarray(multihost_utils.broadcast_one_to_all(identifiers), np.uint8)
        places = {
            device.local_hardware_id: (
                identifiers[line].tobytes(),
                rank,
                self.ranks,
                device.local_hardware_id,
            )
            for (line, rank), device in np.ndenumerate(lines)
            if device in mesh.local_devices
        }
        self._members = _group.on_gpus(
            lambda at: _group.Group.connect(*at, timeout_ms=timeout_ms), places
        )
        addresses = (ctypes.c_void_p * len(places))(*(m._handles[0].address for m in self._members))
        self._handlers.sluice_xla_open(self._number, len(places), addresses, timeout_ms)

    def check(self) -> None:
        """Raises the first fault of the operations that have finished on this process's devices."""
        for member in self._members:
            member.check()

    def close(self) -> None:
        """Waits for the work on its devices, frees the groups, and raises any fault that is new."""
        for array in jax.live_arrays(self._devices[0].platform):
            if not array.sharding.device_set.isdisjoint(self._devices):
                with suppress(RuntimeError):  # it raises when it is read, or has been donated
                    array.block_until_ready()
        self._handlers.sluice_xla_close(self._number)
        _group.close_all({member.device: member for member in self._members})

    def __enter__(self) -> "Group":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        for member in self._members if kind is not None else []:
            member.abort()
        self.close()


def _varying(x: Array) -> frozenset[Any]:
    """The axes along which check_vma takes x to differ. Without check_vma there are none."""
    return frozenset(jax.typeof(x).manual_axis_type.varying)


def _vary(x: Array, axes: frozenset[Any]) -> Array:
    missing = tuple(sorted(axes - _varying(x)))
    varied: Array = jax.lax.pcast(x, missing, to="varying") if missing else x
    return varied


def _call(
    group: Group, op: Op, inputs: Sequence[Array], varying: frozenset[Any], **settings: Any
) -> list[Array]:
    """JAX takes a foreign call's results to be equal on all devices, so `varying` must say."""
    x = inputs[0]
    call = _native.Call(op=op, type=_native.type_number("x", x.dtype), **settings)
    results = [jax.ShapeDtypeStruct(x.shape, x.dtype)]
    if op == Op.ROUTE:
        results.append(jax.ShapeDtypeStruct((_native.TELEMETRY_WORDS, 2), jnp.uint32))
    target = jax.ffi.ffi_call(_TARGET, results, vmap_method="sequential")
    attributes = {"mesh": np.int64(group._number), "settings": np.frombuffer(bytes(call), np.uint8)}
    return [_vary(result, varying) for result in target(*inputs, **attributes)]


def _operand(x: Array, group: Group) -> Array:
    """As psum takes it: varying along the axis."""
    if not isinstance(x, Array | np.ndarray | np.generic | float):
        raise TypeError(f"x must be one array, not a {type(x).__name__}: flatten it first")
    x = jnp.asarray(x)
    _native.type_number("x", x.dtype)
    mesh = jax.sharding.get_abstract_mesh()
    if tuple(mesh.shape.items()) != group._shape or len(mesh.manual_axes) != len(group._shape):
        raise ValueError(f"call this in a shard_map over the group's whole mesh, {group._shape}")
    return _vary(x, _varying(jax.lax.axis_index(group.axis)))


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def _all_reduce(x: Array, group: Group) -> Array:
    return _call(group, Op.ALL_REDUCE, [x], _varying(x) - {group.axis})[0]


def _all_reduce_forward(x: Array, group: Group) -> tuple[Array, None]:
    return _all_reduce(x, group), None


def _all_reduce_backward(group: Group, _: None, upstream: Array) -> tuple[Array]:
    """With check_vma, JAX has summed the gradient of a result that is the same on every rank."""
    checked = _varying(jax.lax.axis_index(group.axis))
    return (_vary(upstream, checked) if checked else _all_reduce(upstream, group),)


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _route(x: Array, weights: Array, group: Group, settings: Any) -> tuple[Array, Array]:
    out, counters = _call(
        group, Op.ROUTE, [x, weights], _varying(x) - {group.axis}, **dict(settings)
    )
    return out, counters


def _route_forward(x: Array, weights: Array, group: Group, settings: Any) -> tuple[Any, Any]:
    return _route(x, weights, group, settings), (x, weights)


def _route_backward(group: Group, settings: Any, saved: Any, gradients: Any) -> tuple[Array, None]:
    """The kernel sums the ranks' gradients. If JAX has done that, one rank passes the sum."""
    (x, weights), upstream = saved, gradients[0]
    if group.axis in _varying(x):
        upstream = jnp.where(jax.lax.axis_index(group.axis) == 0, upstream, -0.0)
    inputs = [x, weights, upstream]
    return _call(group, Op.ROUTE_GRADIENT, inputs, _varying(x), **dict(settings))[0], None


_all_reduce.defvjp(_all_reduce_forward, _all_reduce_backward)
_route.defvjp(_route_forward, _route_backward)


def all_reduce(x: Any, group: Group) -> Any:
    """`psum` of a pytree along the group's axis. It adds in fp32, in rank order at every size."""
    return jax.tree.map(lambda leaf: _all_reduce(_operand(leaf, group), group), x)


def route(
    x: Array,
    group: Group,
    policy: str = "value",
    *,
    weights: Array | Sequence[float] | None = None,
    mean: bool = False,
    limit: float | None = None,
) -> tuple[Array, Telemetry]:
    """An all-reduce that keeps NaN, infinities and oversized values out, and its counters.

    policy: what a bad value takes out: its "value", its "element", its "rank" or "all".
    weights: a constant for each rank, the same on all.
    mean: divides each element by the weight that was kept for it.
    limit: a value is bad unless |x| <= limit; by default a tenth of the type's largest.
    """
    given, x = x, _operand(x, group)
    if _varying(x) != _varying(jnp.asarray(given)):
        raise ValueError(
            f"x is the same on every rank of {group.axis!r}. If it is the gradient of replicated "
            "parameters, JAX has already summed it: first apply "
            f"jax.lax.pcast(..., {group.axis!r}, to='varying') to them"
        )
    settings = _native.router_settings(x.dtype, policy, mean, limit)
    table = jnp.asarray([] if weights is None else weights, jnp.float32)
    if weights is not None and table.shape != (group.ranks,):
        raise ValueError(
            f"weights has the shape {list(table.shape)}, and must have [{group.ranks}]"
        )
    if group.axis in _varying(table):
        raise ValueError(f"weights vary along {group.axis!r}, and must be the same on every rank")
    x = _vary(x, _varying(table))
    out, words = _route(x, jax.lax.stop_gradient(table), group, tuple(settings.items()))
    counters = jnp.where(words[:, 1] == 0, words[:, 0], jnp.uint32(2**32 - 1))
    values, dropped, overflowed, faulted = counters[: _native.COUNTERS]
    return out, Telemetry(
        values, dropped, overflowed, faulted, counters[_native.COUNTERS :][: group.ranks]
    )
