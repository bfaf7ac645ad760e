# mypy: disable-error-code="import-not-found"
"""Routes CUDA tensors forward and backward, and checks the results against PyTorch's CPU autograd.

    torchrun --standalone --nproc-per-node gpu example.py

The exit status is 0 when done, 1 on failure, and 2 for bad flags.
"""

import argparse
import contextlib
import io
import os
import sys

from sluice_binding import LIBRARY, RouterError, UnsupportedError


class OutputError(Exception):
    """Standard output cannot be written."""


def say(text: str) -> None:
    """Writes past the buffer, so that nothing is left to fail as the interpreter exits."""
    try:
        with open(1, "w", closefd=False) as output:
            output.write(text)
    except OSError as error:
        raise OutputError(f"cannot write to standard output: {error.strerror}") from None


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--library", default=LIBRARY, help="libsluice_router.so (default: beside this script)"
    )
    parser.add_argument(
        "--counts",
        type=int,
        nargs="+",
        default=[0, 1001, 600_001],
        metavar="N",
        help="the tensors' lengths (default: %(default)s; the last is two-shot from 3 ranks on)",
    )
    usage = io.StringIO()  # argparse would ignore a failure to print --help
    try:
        with contextlib.redirect_stdout(usage):
            options = parser.parse_args(arguments)
    finally:
        say(usage.getvalue())
    if min(options.counts) < 0:
        parser.error(f"--counts must be 0 or more, not {min(options.counts)}")
    if "LOCAL_RANK" not in os.environ:
        parser.error("LOCAL_RANK is not set: start this script with torchrun")
    return options


def run(options: argparse.Namespace) -> None:
    try:  # here, so that --help needs no PyTorch
        import torch
        import torch.distributed as dist
    except ImportError as error:
        raise UnsupportedError(f"{sys.executable} has no PyTorch: {error}") from None
    import reference
    from sluice_router import Router

    gpu, gpus = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
    if gpu >= gpus:
        raise UnsupportedError(f"local rank {gpu} needs a GPU of its own, and PyTorch finds {gpus}")
    if not dist.is_available() or not dist.is_nccl_available():
        raise UnsupportedError(f"PyTorch {torch.__version__} was built without NCCL")
    torch.cuda.set_device(gpu)
    dist.init_process_group("nccl")

    with Router(library=options.library) as router:
        for count in options.counts:
            checked = 0
            for x, upstream, settings in reference.cases(router.ranks, count):
                reference.compare(router, x, upstream, **settings)
                checked += 1
            say(
                f"rank {router.rank} of {router.ranks}: {checked} cases of {count} elements agree\n"
            )
    dist.destroy_process_group()


def main(arguments: list[str]) -> int:
    try:
        run(parse(arguments))
    except UnsupportedError as error:
        print(f"example.py: cannot run here: {error}", file=sys.stderr)
        return 1
    except (RouterError, AssertionError, OutputError) as error:
        print(f"example.py: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
