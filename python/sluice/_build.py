"""Builds the operations once for a toolkit, an NCCL and a GPU architecture, and caches them."""

import ctypes
import fcntl
import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from sluice._errors import UnsupportedError

PACKAGE = Path(__file__).parent
SOURCES = PACKAGE / "csrc"
NCCL = "libnccl.so.2"
OLDEST_NCCL = 22807
COMMON = ["-O2", "-Xcompiler=-fPIC", f"-I{PACKAGE / 'include'}"]


def _first(paths: Iterable[Path]) -> Path | None:
    return next((path for path in paths if path.exists()), None)


def _homes(variable: str) -> list[Path]:
    return [Path(os.environ[variable])] if os.environ.get(variable) else []


@cache
def _nvcc() -> Path:
    found = _first(home / "bin/nvcc" for home in _homes("CUDA_HOME"))
    nvcc = found or shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if nvcc is None:
        raise UnsupportedError("the first use needs nvcc, and none is on PATH: set CUDA_HOME")
    return Path(nvcc)


def _run(*arguments: object) -> str:
    command = [str(word) for word in (_nvcc(), *arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode != 0:
        raise UnsupportedError(f"the operations did not build: {' '.join(command)}\n{done.stdout}")
    return done.stdout


@cache
def _runtime() -> Path:
    """The toolkit's shared CUDA runtime. An nvcc on PATH may be a script, so it is asked."""
    top = Path(
        re.findall(r"^#\$ TOP=(.*)", _run("--dryrun", "-E", "-x", "cu", os.devnull), re.M)[0]
    )
    library = _first(
        p for d in ("lib64", "lib", "targets/*/lib") for p in top.glob(f"{d}/libcudart.so.??")
    )
    if library is None:
        raise UnsupportedError(f"the toolkit in {top} has no shared CUDA runtime")
    return library


def _architecture(device: int) -> int:
    """As in sm_90. The runtime is called through the process, as the built library calls it."""
    ctypes.CDLL(str(_runtime()), ctypes.RTLD_GLOBAL)
    cuda, major, minor = ctypes.CDLL(None), ctypes.c_int(), ctypes.c_int()
    cuda.cudaGetErrorString.restype = ctypes.c_char_p
    for attribute, value in ((75, major), (76, minor)):  # cudaDevAttrComputeCapability*
        if error := cuda.cudaDeviceGetAttribute(ctypes.byref(value), attribute, device):
            cuda.cudaGetLastError()
            raise UnsupportedError(
                f"CUDA cannot use GPU {device}: {cuda.cudaGetErrorString(error).decode()}"
            )
    if major.value < 8:
        raise UnsupportedError(
            f"GPU {device} is sm_{major.value}{minor.value}, and Sluice needs sm_80 or later"
        )
    return major.value * 10 + minor.value


def _load_nccl() -> ctypes.CDLL:
    """The one that the process has, or else NCCL_HOME's, pip's or the loader's."""
    try:
        return ctypes.CDLL(NCCL, os.RTLD_NOLOAD)
    except OSError:
        pip = importlib.util.find_spec("nvidia")
    homes = _homes("NCCL_HOME") + [
        Path(p, "nccl") for p in (pip and pip.submodule_search_locations) or []
    ]
    places = [home / "lib" / NCCL for home in homes] + [_runtime().with_name(NCCL)]
    try:
        return ctypes.CDLL(str(_first(places) or NCCL))
    except OSError as error:
        raise UnsupportedError(f"there is no NCCL ({error}): set NCCL_HOME") from None


def _dotted(code: int) -> str:
    return f"{code // 10000}.{code // 100 % 100}.{code % 100}"


@cache
def _nccl() -> tuple[Path, Path, int]:
    """The library's file, the directory of its own headers, and its version."""
    get_version, version = _load_nccl().ncclGetVersion, ctypes.c_int()
    get_version(ctypes.byref(version))
    info = (ctypes.c_char_p * 4)()  # a Dl_info, which starts with the file's name
    ctypes.CDLL(None).dladdr(get_version, info)
    library = Path(os.fsdecode(info[0] or NCCL)).resolve()
    found = f"the process has NCCL {_dotted(version.value)}, from {library}"
    if version.value < OLDEST_NCCL:
        raise UnsupportedError(f"{found}, and Sluice needs {_dotted(OLDEST_NCCL)} or later")
    for include in (home / "include" for home in (*_homes("NCCL_HOME"), *library.parents)):
        header = include / "nccl.h"
        if header.exists() and re.search(
            rb"NCCL_VERSION_CODE\s+%d\b" % version.value, header.read_bytes()
        ):
            return library, include, version.value
    raise UnsupportedError(f"{found}, and no headers of that version: set NCCL_HOME to them")


def _cached(name: str, key: object, build: Callable[[Path], object]) -> Path:
    """Has `build` write the library, unless a process has done so. Others wait for it."""
    digest = hashlib.sha256(repr((key, _run("--version"))).encode())
    for source in sorted([*SOURCES.iterdir(), *PACKAGE.glob("include/**/*.h"), Path(__file__)]):
        digest.update(source.read_bytes())
    user = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sluice")
    directory = Path(os.environ.get("SLUICE_CACHE") or user, "operations").absolute()
    library = directory / f"libsluice_{name}_{digest.hexdigest()[:16]}.so"
    if library.exists():
        return library
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with library.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not library.exists():
                with tempfile.TemporaryDirectory(dir=directory) as scratch:
                    build(Path(scratch, library.name))
                    Path(scratch, library.name).rename(library)
    except OSError as error:
        raise UnsupportedError(f"cannot build the operations ({error}): set SLUICE_CACHE") from None
    return library


def operations(device: int, over_pointers: bool) -> Path:
    """The library of ops.h. It links to the runtime and NCCL that are loaded by then."""
    sm = _architecture(device)
    nccl, headers, version = _nccl()
    # With its PTX, uncompressed, the library also runs on the simulator.
    flags = [f"-gencode=arch=compute_{sm},code=[sm_{sm},compute_{sm}]", "--no-compress"]
    flags += ["-DSL_PEER_POINTERS"] * over_pointers
    units = [[SOURCES / "kernels.cu", f"-DTYPE=SL_{name}"] for name in ("F32", "F16", "BF16")]
    units += [[SOURCES / "group.cu", "-std=c++17", f"-I{headers}"], [SOURCES / "run.c"]]

    def build(library: Path) -> None:
        objects = [library.with_name(f"{number}.o") for number in range(len(units))]
        with ThreadPoolExecutor() as pool:
            list(
                pool.map(
                    lambda unit, to: _run(*COMMON, *flags, *unit, "-c", "-o", to), units, objects
                )
            )
        _run("-shared", "-cudart=none", *objects, f"-Xlinker={_runtime()},{nccl}", "-o", library)

    return _cached("ops", (flags, version), build)


def xla_handlers(ops: Path, include: str) -> Path:
    """The library of xla.cc, over `ops`, for the XLA whose headers are in `include`."""
    headers = [path.read_bytes() for path in sorted(Path(include, "xla/ffi/api").glob("*.h"))]
    flags = [*COMMON, "-std=c++17", f"-I{include}", "-shared", "-cudart=none", f"-Xlinker={ops}"]
    return _cached("xla", (ops, headers), lambda to: _run(*flags, SOURCES / "xla.cc", "-o", to))
