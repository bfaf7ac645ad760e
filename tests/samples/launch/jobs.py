"""Starts jobs of real processes on this machine, with the environments that launchers give."""

import os
import socket
import subprocess
import tempfile
import unittest
import uuid
from pathlib import Path

MEMBER = os.path.abspath("tests/samples/launch/member")
MPIRUN = os.path.abspath(os.environ["MPIRUN"])
DEFAULT_PORT = 29617
TIMEOUT_S = 200

# Open MPI needs these as root, and for more processes than cores.
BASE = {
    "PATH": os.environ["PATH"],
    "HOME": tempfile.gettempdir(),
    "OMPI_ALLOW_RUN_AS_ROOT": 1,
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    "OMPI_MCA_rmaps_base_oversubscribe": 1,
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def torchrun(rank, ranks, per_node=None, job="none"):
    per_node = per_node or ranks
    return {
        "RANK": rank,
        "WORLD_SIZE": ranks,
        "LOCAL_RANK": rank % per_node,
        "LOCAL_WORLD_SIZE": per_node,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": 29500,
        "TORCHELASTIC_RUN_ID": job,
    }


def sbatch(ranks, job="7"):
    """What a batch script itself sees."""
    return {"SLURM_JOB_ID": job, "SLURM_NTASKS": ranks, "SLURM_PROCID": 0, "SLURM_LOCALID": 0}


def srun(rank, ranks, per_node=None, job="7"):
    per_node = per_node or ranks
    return sbatch(ranks, job) | {
        "SLURM_PROCID": rank,
        "SLURM_LOCALID": rank % per_node,
        "SLURM_STEP_ID": 0,
        "SLURM_STEP_NUM_TASKS": ranks,
        "SLURM_STEP_NUM_NODES": ranks // per_node,
        "SLURM_STEP_NODELIST": "localhost",
    }


class JobTest(unittest.TestCase):
    def setUp(self):
        self.directory = self.new_directory()
        self.job = uuid.uuid4().hex
        # Bound but not listening, so that the port is this test's and rank 0 can still take it.
        self.reservation = self.bind(0)
        self.port = self.reservation.getsockname()[1]
        self.address = {"SLUICE_RENDEZVOUS": f"127.0.0.1:{self.port}"}

    def new_directory(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        return Path(directory.name)

    def bind(self, port):
        bound = socket.socket()
        self.addCleanup(bound.close)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(("127.0.0.1", port))
        return bound

    def needs_default_port(self):
        """Fails, before anything calls it, if another program listens there on every address."""
        self.bind(DEFAULT_PORT).close()

    def start(self, command, variables):
        """Its standard input stays open and empty until it is finished."""
        process = subprocess.Popen(
            [str(word) for word in command],
            env={name: str(value) for name, value in (BASE | variables).items()},
            cwd=self.directory,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def finish(self, process, status=0, cause=""):
        """Returns the standard output."""
        process.wait(TIMEOUT_S)
        out, error = process.stdout.read(), process.stderr.read()
        self.assertEqual(process.returncode, status, error)
        self.assertIn(cause, error)
        return out

    def assert_agreed(self, directory, launcher, ranks, per_node=None):
        """Each member knew its place, and all hold one id of NCCL's size. Returns it."""
        saved = [(directory / str(rank)).read_text().split("\n") for rank in range(ranks)]
        places, gpus = zip(*(place.split(" gpu ") for place, _ in saved), strict=True)
        self.assertEqual(list(places), [f"{launcher} {k}/{ranks}" for k in range(ranks)])
        if launcher == "mpirun":  # Open MPI's local ranks need not follow its ranks
            gpus = sorted(gpus)
        self.assertEqual(list(gpus), [str(k % (per_node or ranks)) for k in range(ranks)])
        (shared,) = {text for _, text in saved}
        self.assertEqual(len(bytes.fromhex(shared)), 128)
        self.assertGreater(len(set(bytes.fromhex(shared))), 50)
        return shared
