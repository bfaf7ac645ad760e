"""csrc/ops.h through ctypes, and the checks of arguments that both frameworks share."""

import ctypes
from ctypes import POINTER, c_float, c_int, c_int32, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any

from sluice import _build
from sluice._errors import Error, UnsupportedError

# In the order of sl_type, each with its largest value.
TYPES = {"float32": 3.4028234663852886e38, "float16": 65504.0, "bfloat16": 3.3895313892515355e38}
POLICIES = ("value", "element", "rank", "all")  # in the order of sl_policy
COUNTERS = 4  # of an sl_telemetry, before each rank's bad values
TELEMETRY_WORDS = COUNTERS + 128
ID_BYTES = 128

_RAISES: dict[int, type[Exception]] = {32: ValueError, 33: UnsupportedError}  # by sl_status


class Op(IntEnum):
    ALL_REDUCE = 0
    ROUTE = 1
    ROUTE_GRADIENT = 2
    NORM = 3
    MERGE = 4
    DISPATCH = 5
    COMBINE = 6


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_uint64))


class Call(ctypes.Structure):
    _fields_ = (
        ("inputs", Buffer * 3),
        ("outputs", Buffer * 5),
        ("stream", c_void_p),
        *_fields(c_uint32, "on_host tag op type tokens heads width policy mean"),
        *_fields(c_float, "limit epsilon"),
        *_fields(c_int32, "gain_is_f32 gain_plus_one base scatters ids_are_64_bit"),
    )


class MoeShape(ctypes.Structure):
    _fields_ = (
        *_fields(c_uint32, "max_tokens hidden experts top_k"),
        *_fields(c_int32, "type expert_major format"),
        *_fields(c_uint32, "first_expert local_experts scale_rows scale_words"),
    )


_PLACE = POINTER(c_void_p)
_ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "use_device": (c_int,),
    "invalid_ids": (c_void_p, POINTER(c_uint64)),
    "make_id": (c_void_p,),
    "connect": (c_void_p, c_int, c_int, c_int, _PLACE),
    "disconnect": (c_void_p,),
    "open": (c_void_p, c_uint32, _PLACE),
    "open_moe": (c_void_p, c_uint32, POINTER(MoeShape), _PLACE),
    "memory_bytes": (c_int, POINTER(c_uint64)),
    "open_pointers": (c_int, c_int, c_int, _PLACE, c_void_p, c_uint64, c_uint32, _PLACE),
    "run": (c_void_p, POINTER(Call)),
    "check": (c_void_p,),
    "finish": (c_void_p,),
    "close": (c_void_p,),
}


@cache
def _open(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    library.sluice_error.restype = ctypes.c_char_p

    def raise_on_failure(status: Any, *_: object) -> Any:
        if status != 0:
            cause = library.sluice_error().decode(errors="replace")
            raise _RAISES.get(status, Error)(
                cause.replace(
                    " tag is ",
                    " hash of the shape, the optional inputs and the norm's settings is ",
                )
            )

    for name, arguments in _ARGUMENTS.items():
        function = getattr(library, f"sluice_{name}")
        function.argtypes, function.errcheck = arguments, raise_on_failure
    return library


@cache
def load(device: int, over_pointers: bool = False) -> ctypes.CDLL:
    """The library for a GPU. Its functions raise where the C ones return a status."""
    return _open(_build.operations(device, over_pointers))


def whole_number(name: str, value: int, least: int = 0, most: int = 2**31 - 1) -> int:
    """The value, if it is in range: ctypes would wrap it silently."""
    if not isinstance(value, int) or not least <= value <= most:
        raise ValueError(f"{name} must be an integer from {least} to {most}, not {value!r}")
    return value


def type_number(name: str, dtype: object) -> int:
    """The sl_type of either framework's type."""
    spelled = str(dtype).removeprefix("torch.")
    if spelled not in TYPES:
        raise TypeError(f"{name} is {spelled}, and must be one of {', '.join(TYPES)}")
    return list(TYPES).index(spelled)


def router_settings(dtype: object, policy: str, mean: bool, limit: float | None) -> dict[str, Any]:
    """The members of a Call. The default limit is that of sl_router_defaults."""
    if policy not in POLICIES:
        raise ValueError(f"policy is {policy!r}, and must be one of {', '.join(POLICIES)}")
    if limit is None:
        limit = list(TYPES.values())[type_number("x", dtype)] * 0.10000000149011612  # 0.1f
    if not limit >= 0:
        raise ValueError(f"limit must be 0 or more, not {limit}")
    return {"policy": POLICIES.index(policy), "mean": bool(mean), "limit": limit}
