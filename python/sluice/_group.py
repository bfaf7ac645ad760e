"""Groups of ranks, over a communicator or over the caller's memory."""

import ctypes
import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, TypeVar

from sluice import _native
from sluice._errors import Error
from sluice._native import whole_number

T = TypeVar("T")
TIMEOUT_MS = 60_000

_numbers = itertools.count()
_open: dict[str, "Handle"] = {}


class Handle:
    """A sluice_group. Compiled graphs find it by its name, until it is closed."""

    def __init__(self, library: ctypes.CDLL, opener: str, *arguments: Any) -> None:
        self.library, self.address = library, ctypes.c_void_p()
        getattr(library, opener)(*arguments, ctypes.byref(self.address))
        values = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        library.sluice_describe(self.address, *map(ctypes.byref, values))
        self.rank, self.ranks, self.device = (value.value for value in values)
        self.lock, self.aborted = threading.Lock(), False
        self.name = str(next(_numbers))
        _open[self.name] = self

    @staticmethod
    def named(name: str) -> "Handle":
        if name not in _open:
            raise Error("the group is closed")
        return _open[name]

    def check(self) -> None:
        self.library.sluice_check(Handle.named(self.name).address)

    def run(self, call: _native.Call) -> None:
        if self.aborted:  # a kernel notices that only if it has to wait
            self.check()
            raise Error("the group was aborted")
        with self.lock:
            self.library.sluice_run(Handle.named(self.name).address, call)

    def finish(self) -> None:
        with self.lock:
            if self.name in _open:
                self.library.sluice_finish(self.address)

    def close(self) -> None:
        with self.lock:
            if _open.pop(self.name, None):
                self.library.sluice_close(self.address)


def unique_id(device: int = 0) -> bytes:
    """For `Group.connect`: one rank makes it, and passes it to the others."""
    identifier = ctypes.create_string_buffer(_native.ID_BYTES)
    _native.load(whole_number("device", device)).sluice_make_id(identifier)
    return identifier.raw


class Group:
    """One rank's share of a group in one NVLink domain. Making it is collective.

    comm: the address of an ncclComm_t, which must outlive the group.
    device: the communicator's GPU.
    timeout_ms: how long a rank waits for a peer before that is a fault.
    """

    def __init__(self, comm: int, device: int, *, timeout_ms: int = TIMEOUT_MS) -> None:
        whole_number("comm", comm, 1, 2**64 - 1)
        library = _native.load(whole_number("device", device))
        self._start(comm, timeout_ms, library, "sluice_open", comm, timeout_ms)
        if self.device != device:
            self.close()
            raise ValueError(f"device is {device}, and the communicator is on GPU {self.device}")

    def _start(self, comm: int, timeout_ms: int, *opening: Any) -> None:
        self._timeout_ms = whole_number("timeout_ms", timeout_ms, 1)
        self._comm, self._owns_comm = comm, False
        self._threads: threading.Barrier | None = None  # of spawn
        self._handles = [Handle(*opening)]  # and then those of its MoE buffers
        self._name = self._handles[0].name
        self.rank: int = self._handles[0].rank
        self.ranks: int = self._handles[0].ranks
        self.device: int = self._handles[0].device

    @classmethod
    def connect(
        cls, unique_id: bytes, rank: int, ranks: int, device: int, *, timeout_ms: int = TIMEOUT_MS
    ) -> "Group":
        """Makes a group with a communicator of its own."""
        if not isinstance(unique_id, bytes) or len(unique_id) != _native.ID_BYTES:
            raise ValueError("unique_id must be what sluice.unique_id() gave")
        whole_number("rank", rank, 0, whole_number("ranks", ranks, 1, 128) - 1)
        whole_number("timeout_ms", timeout_ms, 1)
        library, comm = _native.load(whole_number("device", device)), ctypes.c_void_p()
        library.sluice_connect(unique_id, rank, ranks, device, ctypes.byref(comm))
        try:
            group = cls(comm.value or 0, device, timeout_ms=timeout_ms)
        except BaseException:
            library.sluice_disconnect(comm)
            raise
        group._owns_comm = True
        return group

    @staticmethod
    def memory_bytes(ranks: int, device: int) -> int:
        """What `from_pointers` needs on each rank."""
        size = ctypes.c_uint64()
        library = _native.load(whole_number("device", device), True)
        library.sluice_memory_bytes(whole_number("ranks", ranks, 1, 128), ctypes.byref(size))
        return size.value

    @classmethod
    def from_pointers(
        cls,
        pointers: Sequence[int],
        size: int,
        rank: int,
        device: int,
        *,
        multicast: int = 0,
        timeout_ms: int = TIMEOUT_MS,
    ) -> "Group":
        """Makes a group over `size` bytes of every rank, at the addresses that this GPU has them.

        It is local, so a barrier of the ranks' hosts must follow before the first operation.
        """
        *copies, multicast = (
            whole_number("an address", p, 0, 2**64 - 1) for p in (*pointers, multicast)
        )
        library = _native.load(whole_number("device", device), True)
        place = whole_number("rank", rank), len(copies), device
        memory = (
            (ctypes.c_void_p * len(copies))(*copies),
            multicast,
            whole_number("size", size, 0, 2**63),
        )
        group = cls.__new__(cls)
        group._start(0, timeout_ms, library, "sluice_open_pointers", *place, *memory, timeout_ms)
        return group

    def check(self) -> None:
        """Raises the first fault of the operations that have finished. It waits for nothing."""
        for handle in self._handles:
            handle.check()

    def abort(self) -> None:
        """Ends this rank's waits and later calls. Any thread may call it on an open group."""
        if self._threads is not None:
            self._threads.abort()
        for handle in self._handles:
            handle.aborted = True
            if handle.name in _open:
                handle.library.sluice_abort(handle.address)

    def close(self) -> None:
        """Waits for this GPU, and frees the group. Every rank does so, after its last operation.

        It then raises any fault that nothing has raised yet.
        """
        try:
            self._finish()
        finally:
            self._free()

    def _finish(self) -> None:
        with ExitStack() as steps:
            for handle in self._handles:
                steps.callback(handle.finish)

    def _free(self) -> None:
        if self._name not in _open:
            return
        with ExitStack() as steps:
            if self._owns_comm:
                steps.callback(self._handles[0].library.sluice_disconnect, self._comm)
            for handle in self._handles:
                steps.callback(handle.close)

    def __enter__(self) -> "Group":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is not None:
            self.abort()
        self.close()


def on_gpus(
    function: Callable[[Any], T], items: Mapping[int, Any], abort: Callable[[], None] = lambda: None
) -> list[T]:
    """Each GPU's item gets a thread, as collective calls wait for each other. Ctrl-C aborts."""

    def run(device: int) -> T:
        _native.load(device).sluice_use_device(device)
        return function(items[device])

    with ThreadPoolExecutor(len(items)) as pool:
        try:
            return list(pool.map(run, items))
        except KeyboardInterrupt:
            abort()
            raise


def close_all(groups: Mapping[int, Group]) -> None:
    """A fault's message reads the peers' memory, so no rank frees before all have checked."""
    try:
        on_gpus(Group._finish, groups)
    finally:
        on_gpus(Group._free, groups)


def spawn(ranks: int, function: Callable[[Group], T], *, timeout_ms: int = TIMEOUT_MS) -> list[T]:
    """Runs `function(group)` on a thread for each of the first GPUs, and returns the results.

    If a rank raises, the others' waits end, and that exception is raised here.
    """
    for device in range(whole_number("ranks", ranks, 1, 128)):
        _native.load(device)  # or the ranks that have a GPU would wait for one that has none
    identifier = unique_id()
    made = on_gpus(
        lambda rank: Group.connect(identifier, rank, ranks, rank, timeout_ms=timeout_ms),
        {rank: rank for rank in range(ranks)},
    )
    groups, threads = dict(enumerate(made)), threading.Barrier(ranks)
    failures: list[BaseException] = []

    def abort() -> None:
        for each in made:
            each.abort()

    def run(group: Group) -> T:
        group._threads = threads
        try:
            return function(group)
        except BaseException as error:
            failures.append(error)
            abort()
            raise
        finally:
            threads.abort()  # for a peer that would wait to make an MoE with this rank

    try:
        return on_gpus(run, groups, abort)
    except Exception as error:
        if failures and failures[0] is not error:  # which only followed from it
            raise failures[0] from None
        raise
    finally:
        close_all(groups)
