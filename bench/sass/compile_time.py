"""What including a header adds to the time that nvcc takes over an empty file."""

import resource
import subprocess
import tempfile
from pathlib import Path

from counts import ARCHITECTURE

INCLUDES = {
    "`sluice/sluice.h`": ["sluice/sluice.h"],
    "`nccl.h` and `nccl_device.h`": ["nccl.h", "nccl_device.h"],
    "`sluice/nccl.h`, which includes those two": ["sluice/nccl.h"],
}


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def seconds(nvcc: list[str], headers: list[str]) -> float:
    """Processor time, which a busy machine disturbs less than it does the clock."""
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "file.cu")
        source.write_text("".join(f"#include <{header}>\n" for header in headers))
        command = [*nvcc, "-std=c++17", f"-arch={ARCHITECTURE}", "-c", str(source)]
        before = children_seconds()
        subprocess.run([*command, "-o", str(source.with_suffix(".o"))], check=True)
        return children_seconds() - before


def ratios(nvcc: list[str], repeats: int) -> dict[str, float]:
    """Each is from the least of `repeats` runs, which take turns."""
    files = [[], *INCLUDES.values()]
    turns = [[seconds(nvcc, headers) for headers in files] for _ in range(repeats)]
    empty, *others = (min(times) for times in zip(*turns, strict=True))
    return {name: time / empty for name, time in zip(INCLUDES, others, strict=True)}
