"""Every sample exits with 1, and says why, when its output cannot be written."""

import os
import resource
from collections.abc import Callable

from help_test import NAMES, NO_GPU
from support import Flags, SampleTest, launcher, program

# The flags of a short run.
RUNS: dict[str, Flags] = {
    "all_reduce": ["--ranks", 1, "--count", 1],
    "allreduce_rmsnorm": ["--ranks", 1, "--hidden", 8, "--steps", 1],
    "collectives": ["--ranks", 1],
    "conjugate_gradient": ["--ranks", 1, "--size", 4],
    "ingress_router": ["--ranks", 1, "--count", 1, "--json"],
    "masked_all_reduce": [],
    "moe": ["--ranks", 1, "--hidden", 8, "--experts", 2, "--steps", 1],
    "survive_rank_loss": ["--ranks", 2],
}


def to_a_full_disk() -> None:
    os.dup2(os.open("/dev/full", os.O_WRONLY), 1)


def to_a_closed_pipe() -> None:
    reader, writer = os.pipe()
    os.close(reader)
    os.dup2(writer, 1)


def past_the_size_limit() -> None:
    os.dup2(os.open("report", os.O_WRONLY | os.O_CREAT), 1)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))


class Output(SampleTest):
    def assert_cannot_write(
        self, what: str, command: Flags, redirect: Callable[[], None], gpu: bool = True
    ) -> None:
        with self.subTest(command=command, output=redirect.__name__):
            result = self.execute(command, preexec_fn=redirect, env=None if gpu else NO_GPU)
            self.assertEqual(result.returncode, 1, result.stderr)
            self.assertEqual(result.stderr.count(f"error: cannot write {what}"), 1, result.stderr)

    def test_the_usage(self) -> None:
        for name in NAMES:
            for redirect in (to_a_full_disk, to_a_closed_pipe, past_the_size_limit):
                command = [program(name), "--help"]
                self.assert_cannot_write("to standard output", command, redirect, gpu=False)

    def test_the_report_of_a_run(self) -> None:
        for name, flags in RUNS.items():
            for redirect in (to_a_full_disk, to_a_closed_pipe):
                command = [*launcher(2), program(name), *flags]
                self.assert_cannot_write("to standard output", command, redirect)

    def test_a_file(self) -> None:
        for name in ("all_reduce", "ingress_router", "moe"):
            for redirect in (to_a_full_disk, to_a_closed_pipe):
                command = [*launcher(1), program(name), *RUNS[name], "--out", "/dev/stdout"]
                self.assert_cannot_write("/dev/stdout", command, redirect)
