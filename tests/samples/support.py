"""Runs the samples as a user would, and holds the router to cases/reference.py.

SLUICE_SAMPLE is a program's path, with % for its name. SLUICE_SIM names the simulator; without it
they run on this machine's GPUs, and a case that the machine cannot run is skipped.
"""

import json
import os
import subprocess
import tempfile
import unittest
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from cases import reference

CASES = Path(__file__).absolute().parent / "cases"
CLEAN = CASES / "grads_8_f32.npy"
FAULTY = CASES / "grads_8_f32_faulty.npy"
SCALED = CASES / "grads_32_f16_scaled.npy"
SIMULATOR = os.environ.get("SLUICE_SIM")
POLICIES = reference.POLICIES
WIRES = ("sentinel", "ll")
TIMEOUT_S = 600

Flags = Sequence[object]
Result = subprocess.CompletedProcess[str]
Expected = tuple[np.ndarray, dict[str, Any]]


def program(name: str) -> str:
    before, _, after = os.environ["SLUICE_SAMPLE"].rpartition("%")
    return os.path.abspath(before + name + after)


def launcher(gpus: int, *flags: object) -> Flags:
    """What goes before a program to give it GPUs. flags are the simulator's."""
    return [os.path.abspath(SIMULATOR), "--gpus", gpus, *flags] if SIMULATOR else []


def gradients(ranks: int, count: int, dtype: type = np.float32, bad: bool = True) -> np.ndarray:
    """Values whose sum depends on its order. With bad, the last and middle ranks have bad ones."""
    random = np.random.default_rng([ranks, count])
    x: np.ndarray = random.normal(size=(ranks, count)) * 2.0 ** random.integers(
        -6, 6, (ranks, count)
    )
    x = x.astype(dtype)
    if bad and count:
        x[ranks // 2, count // 2] = -np.inf
        x[ranks - 1, count - 1] = np.nan
    return x


class SampleTest(unittest.TestCase):
    """Each test runs its programs in an empty directory of its own."""

    name = "ingress_router"  # of the sample that the tests run

    def setUp(self) -> None:
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.directory = Path(directory.name)
        self.input = self.directory / "in.npy"
        self.output = self.directory / "out.npy"

    def execute(self, command: Flags, **options: Any) -> Result:
        return subprocess.run(
            [str(word) for word in command],
            cwd=self.directory,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT_S,
            check=False,
            **options,
        )

    def needs_simulator(self, reason: str) -> None:
        if not SIMULATOR:
            self.skipTest(f"only the simulator {reason}")

    def sample(
        self, *flags: object, name: str = "", gpus: int = 8, sim: Flags = (), **options: Any
    ) -> Result:
        """Runs the sample, or another by its name, which must succeed."""
        command = [*launcher(gpus, *sim), program(name or self.name), *flags]
        result = self.execute(command, **options)
        if not SIMULATOR and result.returncode == 1 and "cannot run here" in result.stderr:
            self.skipTest(result.stderr.strip())
        self.assertEqual(result.returncode, 0, result.stderr)
        return result

    def assert_fails(
        self, status: int, cause: str, *flags: object, on: Flags = (), **options: Any
    ) -> Result:
        """The sample names the cause and leaves no new file. `on` is a launcher()."""
        before = sorted(os.listdir(self.directory))
        result = self.execute([*on, program(self.name), *flags], **options)
        self.assertEqual(result.returncode, status, result.stderr)
        self.assertIn(cause, result.stderr)
        self.assertEqual(sorted(os.listdir(self.directory)), before)
        return result

    def assert_refused(self, cause: str, *flags: object, **options: Any) -> None:
        """The sample takes the flags or the input for bad, and prints only why."""
        with self.subTest(flags=flags):
            self.assertEqual(self.assert_fails(2, cause, *flags, **options).stdout, "")

    def assert_output(self, path: Path, ranks: int, expected: np.ndarray) -> None:
        """The file holds expected on every rank, bit for bit, in C order and native byte order."""
        got = np.load(path)
        self.assertEqual(got.shape, (ranks, *expected.shape))
        self.assertEqual(got.dtype, expected.dtype.newbyteorder("="))
        self.assertTrue(got.flags.c_contiguous)
        bits = f"u{got.itemsize}"
        everywhere = np.broadcast_to(expected.astype(got.dtype).view(bits), got.shape)
        np.testing.assert_array_equal(got.view(bits), everywhere)

    def assert_telemetry(self, result: Result, telemetry: dict[str, Any]) -> None:
        report = json.loads(result.stdout.splitlines()[-1])
        self.assertGreater(report.pop("symmetric_bytes"), 0)
        self.assertEqual(report, telemetry)

    def assert_routes(
        self, path: Path, expected: Expected, *flags: object, **options: Any
    ) -> Result:
        """The router turns the file into the expected output and telemetry."""
        out, telemetry = expected
        ranks = len(telemetry["bad_per_rank"])
        options.setdefault("gpus", ranks)
        self.output.unlink(missing_ok=True)
        result = self.sample("--in", path, "--out", self.output, "--json", *flags, **options)
        self.assert_telemetry(result, telemetry)
        self.assert_output(self.output, ranks, out)
        return result

    def assert_matches(
        self,
        x: np.ndarray,
        policy: str = "value",
        *flags: object,
        weights: list[float] | None = None,
        mean: bool = False,
        limit: float | None = None,
        bf16: bool = False,
        **options: Any,
    ) -> dict[str, Any]:
        """The router and the reference agree on x with these settings. Returns the telemetry."""
        settings: list[object] = ["--policy", policy, *flags]
        settings += ["--weights", ",".join(map(repr, weights))] if weights else []
        settings += ["--mean"] if mean else []
        settings += ["--limit", repr(limit)] if limit is not None else []
        settings += ["--dtype", "bf16"] if bf16 else []
        np.save(self.input, x)
        expected = reference.route(x, policy, weights, mean, limit, bf16)
        self.assert_routes(self.input, expected, *settings, **options)
        return expected[1]

    def assert_ranks_match(self, teams: Sequence[int], multicast: bool) -> None:
        for ranks in teams:
            np.save(self.input, gradients(ranks, 7))
            self.assert_every_policy_and_wire(self.input, multicast)

    def assert_every_policy_and_wire(self, path: Path, multicast: bool) -> None:
        x = np.load(path)
        for policy in POLICIES:
            expected = reference.route(x, policy)
            for wire in WIRES:
                with self.subTest(path.name, ranks=len(x), policy=policy, wire=wire):
                    flags = ["--policy", policy, "--wire", wire, "--multicast"]
                    result = self.assert_routes(
                        path, expected, *flags, "on" if multicast else "off"
                    )
                    cast = "multicast" if multicast else "unicast"
                    self.assertIn(f", {cast}, {wire} wire,", result.stderr)
                    if SIMULATOR:
                        self.assertIn("NCCL with a GPU per rank", result.stderr)
