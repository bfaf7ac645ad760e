"""Sluice's headers, and the groups of ranks that `sluice.torch` and `sluice.jax` work on."""

from pathlib import Path

from sluice._errors import Error, UnsupportedError
from sluice._group import Group, spawn, unique_id

__all__ = [
    "Error",
    "Group",
    "UnsupportedError",
    "get_cmake_dir",
    "get_include",
    "spawn",
    "unique_id",
]


def get_include() -> str:
    """The directory to give the compiler, for `#include <sluice/sluice.h>`."""
    return str(Path(__file__).with_name("include"))


def get_cmake_dir() -> str:
    """The value of `sluice_DIR`, for `find_package(sluice)`."""
    return str(Path(__file__).with_name("cmake"))
