"""What a process makes of a launcher's variables. No name here is looked up or called."""

from jobs import DEFAULT_PORT, MEMBER, JobTest, sbatch, srun, torchrun

OPEN_MPI = {
    "OMPI_COMM_WORLD_RANK": 5,
    "OMPI_COMM_WORLD_SIZE": 8,
    "OMPI_COMM_WORLD_LOCAL_RANK": 1,
    "OMPI_COMM_WORLD_LOCAL_SIZE": 4,
    "PMIX_NAMESPACE": "a@1",
}
MPICH = {"PMI_RANK": 6, "PMI_SIZE": 8, "MPI_LOCALRANKID": 2, "MPI_LOCALNRANKS": 4}
HOST = {"SLUICE_RENDEZVOUS": "head"}
ALONE = "none 0/1 gpu 0"


class Environment(JobTest):
    def read(self, variables):
        """The place, the address and the job."""
        return self.finish(self.start([MEMBER, "--where"], variables)).splitlines()

    def test_the_innermost_launcher_gives_the_place(self):
        for variables, place in [
            (OPEN_MPI, "mpirun 5/8 gpu 1"),
            (MPICH, "mpirun 6/8 gpu 2"),
            (srun(11, 32, 8), "srun 11/32 gpu 3"),
            (srun(11, 32, 8) | {"PMI_RANK": 11, "PMI_SIZE": 32}, "srun 11/32 gpu 3"),
            (srun(1, 4, 1) | torchrun(13, 32, 8), "torchrun 13/32 gpu 5"),
            (OPEN_MPI | torchrun(13, 32, 8), "torchrun 13/32 gpu 5"),
            (srun(1, 2, 1) | OPEN_MPI, "mpirun 5/8 gpu 1"),
            (srun(1, 2, 1) | MPICH, "mpirun 6/8 gpu 2"),
            ({"RANK": 0, "WORLD_SIZE": 2} | OPEN_MPI, "mpirun 5/8 gpu 1"),
        ]:
            with self.subTest(variables):
                self.assertEqual(self.read(variables | HOST)[0], place)

    def test_a_plain_run_inside_an_allocation_is_the_whole_job(self):
        for variables in [
            {},
            sbatch(8),
            srun(0, 1) | {"SLURM_STEP_ID": 0xFFFFFFFA},
            srun(0, 8) | {"SLURM_PTY_PORT": 1, "PMI_RANK": 0, "PMI_SIZE": 8},
            {"RANK": 1, "WORLD_SIZE": 2},
            torchrun(1, 2) | {"SLUICE_LAUNCHER": "none"},
        ]:
            with self.subTest(variables):
                self.assertEqual(self.read(variables)[0], ALONE)

    def test_the_address_is_ours_or_else_the_launchers(self):
        spread = torchrun(1, 16, 8) | {"MASTER_ADDR": "master"}
        nodes = srun(1, 16, 8)
        for variables, host, port in [
            (spread | HOST, "head", DEFAULT_PORT),
            (torchrun(1, 2) | {"SLUICE_RENDEZVOUS": "head:7"}, "head", 7),
            (spread | {"SLUICE_RENDEZVOUS": "[::1]:65535"}, "::1", 65535),
            (spread, "master", 29501),
            (spread | {"MASTER_PORT": 65535}, "master", 65534),
            (OPEN_MPI | {"MASTER_ADDR": "master"}, "master", DEFAULT_PORT),
            (nodes | {"SLURM_STEP_NODELIST": "a1,b2"}, "a1", DEFAULT_PORT),
            (nodes | {"SLURM_STEP_NODELIST": "r[2-3]n[07,09]x,b"}, "r2n07x", DEFAULT_PORT),
        ]:
            with self.subTest(variables):
                self.assertEqual(self.read(variables)[1], f"{host} {port}")

    def test_each_job_on_one_machine_has_a_loopback_address_of_its_own(self):
        for launcher in (torchrun, srun):
            first, same, other = (
                self.read(launcher(rank, 2, job=job) | {"MASTER_ADDR": "master"})[1:]
                for rank, job in [(0, "1"), (1, "1"), (0, "2")]
            )
            self.assertRegex(first[0], r"^127(\.\d+){3} ")
            self.assertEqual(first, same)
            self.assertFalse(set(first) & set(other))

    def test_bad_variables_are_refused_by_name(self):
        two = torchrun(0, 2)
        for variables, cause in [
            (two | {"RANK": 2}, "RANK takes a whole number from 0 to 1, not '2'"),
            (two | {"LOCAL_RANK": -1}, "LOCAL_RANK"),
            (two | {"WORLD_SIZE": 129}, "WORLD_SIZE takes a whole number from 1 to 128"),
            (two | {"SLUICE_RENDEZVOUS_TIMEOUT": 0}, "SLUICE_RENDEZVOUS_TIMEOUT"),
            (two | {"SLUICE_LAUNCHER": "off"}, "SLUICE_LAUNCHER takes auto|none"),
            *(
                (two | {"SLUICE_RENDEZVOUS": text}, "SLUICE_RENDEZVOUS")
                for text in (":1", "a:", "a:0", "a:65536", "[::1", "[::1]x", "::1", "a" * 256)
            ),
            (torchrun(0, 2, 1) | {"MASTER_PORT": "x"}, "MASTER_PORT"),
            (srun(0, 2, 1) | {"SLURM_STEP_NODELIST": "n[1-2"}, "SLURM_STEP_NODELIST"),
            (srun(0, 2, 1) | {"SLURM_STEP_NODELIST": "n" * 300}, "SLURM_STEP_NODELIST"),
            (OPEN_MPI, "mpirun does not say where rank 0 runs: set SLUICE_RENDEZVOUS"),
            ({"PMI_RANK": 0, "PMI_SIZE": 2}, "set RANK, WORLD_SIZE and LOCAL_RANK"),
        ]:
            with self.subTest(variables):
                self.finish(self.start([MEMBER, "--where"], variables), 2, cause)
