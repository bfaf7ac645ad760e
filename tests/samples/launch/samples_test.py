"""The samples with a process for each rank.

The simulator holds all ranks in one process. So for kernels to run, each rank is a thread with its
own copy of the sample, and its own connection to rank 0.
"""

import os
import shutil

import numpy as np
from jobs import MPIRUN, JobTest, torchrun

SIM = os.path.abspath("tests/sim/sim")
THREADS = os.path.abspath("tests/samples/launch/threads")
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
SMALL = {
    "all_reduce": ["--count", 70],
    "allreduce_rmsnorm": ["--hidden", 72, "--rows", 3],
    "collectives": [],
    "conjugate_gradient": ["--size", 4],
    "ingress_router": ["--count", 70, "--policy", "rank", "--json"],
    "moe": ["--hidden", 40, "--experts", 7, "--top-k", 2, "--json"],
}
WRITERS = ("all_reduce", "ingress_router", "moe")


def program(name):
    return os.path.abspath(f"samples/{name}_bin")


class ThreadForEachRank(JobTest):
    def run_ranks(self, name, ranks, flags, machine=None, status=0, cause=""):
        """Returns the lines that they print."""
        copies = self.new_directory()
        for rank in range(ranks):
            shutil.copy(f"tests/samples/launch/{name}.so", copies / f"{rank}.so")
        command = [SIM, *(machine or ["--gpus", ranks]), THREADS, copies, *flags]
        job = self.start(command, torchrun(0, ranks) | self.address)
        *lines, statuses = self.finish(job, 0, cause).splitlines()
        self.assertEqual(statuses.split(), [str(status)] * ranks)
        return lines

    def test_every_sample_gives_what_one_process_gives(self):
        for name, flags in SMALL.items():
            with self.subTest(name):
                one, many = (["--out", f"{name}{k}.npy"] * (name in WRITERS) for k in (1, 3))
                command = [SIM, "--gpus", 3, program(name), "--ranks", 3, *flags, *one]
                expected = self.finish(self.start(command, {})).splitlines()
                lines = self.run_ranks(name, 3, flags + many)
                if name in WRITERS:
                    self.assertEqual(lines, expected)
                    files = [(self.directory / out[1]).read_bytes() for out in (one, many)]
                    self.assertEqual(*files)
                else:  # threads share one standard output
                    self.assertCountEqual(lines, expected * 3)

    def test_the_router_crosses_nodes_with_gin_and_without(self):
        flags = ["--nodes", 2, "--count", 70, "--policy", "all"]
        for lack, link in [([], "GIN"), (["--no-gin"], "ncclAllReduce")]:
            with self.subTest(link):
                machine = ["--gpus", 4, "--nodes", 2, *lack]
                report = "\n".join(self.run_ranks("ingress_router", 4, flags, machine))
                self.assertIn(f"2 nodes of 2 joined by {link}", report)
                self.assertIn("match the host's reference", report)
                self.assertIn("280 of 280", report)

    def test_moe_crosses_nodes(self):
        flags = ["--nodes", 2, "--hidden", 40, "--experts", 9]
        report = "\n".join(self.run_ranks("moe", 4, flags, ["--gpus", 4, "--nodes", 2]))
        self.assertIn("2 of 2 ranks, joined by GIN", report)
        self.assertIn("bit for bit in 3 steps", report)

    def test_a_gpu_that_dies_fails_every_rank_and_leaves_no_file(self):
        machine = ["--gpus", 3, "--die", 1, "--at", 0]
        flags = ["--count", 8, "--out", "y.npy"]
        self.assertEqual(self.run_ranks("all_reduce", 3, flags, machine, 1, "rank 1"), [])
        self.assertEqual(os.listdir(self.directory), [])

    def test_a_rank_without_a_gpu_fails_every_rank(self):
        cause = "rank 2 needs GPU 2 of its machine, and sees 2"
        self.run_ranks("collectives", 3, [], ["--gpus", 2], 1, cause)

    def test_a_channel_that_cannot_be_made_fails_every_rank(self):
        self.run_ranks("moe", 2, [], ["--gpus", 2, "--no-symmetric"], 1, "no symmetric memory")


class ProcessForEachRank(JobTest):
    def assert_all_exit(self, name, flags, status, cause):
        ranks = [
            self.start([program(name), *flags], torchrun(k, 2) | self.address | NO_GPU)
            for k in range(2)
        ]
        self.assertEqual(self.finish(ranks[0], status, cause), "")
        self.assertEqual(self.finish(ranks[1], status), "")

    def test_mpirun_with_one_process_gives_one_rank(self):
        command = [MPIRUN, "-n", 1, SIM, "--gpus", 8, program("collectives")]
        self.assertEqual(self.finish(self.start(command, {})).count("right on 1 rank\n"), 6)

    def test_a_process_that_sees_one_gpu_takes_it_whatever_its_local_rank(self):
        # Rank 1 gets as far as NCCL, where no simulator can reach another's ranks.
        command = [SIM, "--gpus", 1, program("collectives")]
        variables = self.address | {"SLUICE_RENDEZVOUS_TIMEOUT": 4}
        for rank in [self.start(command, torchrun(k, 2) | variables) for k in range(2)]:
            self.assertEqual(self.finish(rank, 1, "ranks 0, 1 could not connect the GPUs"), "")

    def test_several_processes_without_a_gpu_say_so(self):
        for command, cause in [
            (program("collectives"), "this machine has no usable GPU"),
            (os.path.abspath("samples/collectives"), "simulator holds all ranks in one process"),
        ]:
            with self.subTest(cause):
                variables = self.address | NO_GPU | {"RUNFILES_DIR": os.environ["RUNFILES_DIR"]}
                job = self.start([MPIRUN, "-n", 2, command], variables)
                self.assertEqual(self.finish(job, 1, cause), "")

    def test_another_number_of_ranks_is_bad_input(self):
        for name in SMALL:
            with self.subTest(name):
                cause = "--ranks asks for 1 rank, but torchrun started 2"
                self.assert_all_exit(name, ["--ranks", 1], 2, cause)

    def test_a_file_for_another_number_of_ranks_is_bad_input(self):
        for name in ("tokens", "ids", "weights"):
            values = np.zeros((3, 1, 1), np.int32 if name == "ids" else np.float32)
            np.save(self.directory / f"{name}.npy", values)
        cause = "tokens.npy asks for 3 ranks, but torchrun started 2"
        self.assert_all_exit("ingress_router", ["--in", "tokens.npy"], 2, cause)
        self.assert_all_exit("moe", ["--in", "."], 2, cause)

    def test_an_output_that_rank_0_cannot_write_is_bad_input_for_all(self):
        for name in WRITERS:
            with self.subTest(name):
                self.assert_all_exit(name, ["--out", "absent/y.npy"], 2, "cannot write absent")

    def test_survive_rank_loss_refuses_a_launcher_by_name(self):
        self.assert_all_exit("survive_rank_loss", [], 2, "start it without torchrun")
