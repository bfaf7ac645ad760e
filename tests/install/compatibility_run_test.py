"""The samples of the release build unchanged with today's headers, and pass their own checks."""

from release import NVCC, ReleaseTest

FLAGS = {
    "all_reduce": ["--count", 70],
    "allreduce_rmsnorm": ["--hidden", 72, "--rows", 3],
    "collectives": [],
    "conjugate_gradient": ["--size", 8],
    "ingress_router": ["--count", 70, "--policy", "rank"],
    "masked_all_reduce": [],
    "moe": ["--hidden", 40, "--experts", 7, "--top-k", 2],
    "survive_rank_loss": [],
}


class OldSamples(ReleaseTest):
    def test_each_builds_and_runs(self):
        nodes = self.project / "samples/ingress_router_nodes.cu"
        programs = [path for path in self.sources("samples/*.cu") if path != nodes]
        self.assertEqual([path.stem for path in programs], list(FLAGS))

        ptx_only = [flag if flag != "-arch=sm_90" else "-arch=compute_90" for flag in NVCC]
        self.compile_c("-c", "-fPIC")
        self.succeed(*ptx_only, "-c", nodes, *self.sources("samples/common/*.cu"))
        self.succeed("nvcc", "-lib", "-o", "common.a", *self.sources("*.o"))
        for source in programs:
            with self.subTest(source.stem):
                self.succeed(*ptx_only, source, "common.a", "-lnccl")
                self.succeed("sim", "--gpus", 3, "./a.out", "--ranks", 3, *FLAGS[source.stem])
