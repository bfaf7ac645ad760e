"""Every sample answers --help, and refuses a flag that it does not know, with no GPU."""

import os
from pathlib import Path

from support import SampleTest, program

# The build names a sample's program NAME_bin, and the GPU bundle NAME.
PROGRAMS = (Path(__file__).absolute().parents[2] / "samples").iterdir()
NAMES = sorted(path.name.removesuffix("_bin") for path in PROGRAMS if path.is_file())
NO_GPU = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}

# A part of some samples' usage.
MENTIONS = {
    "allreduce_rmsnorm": "--hidden H",
    "conjugate_gradient": "--size S",
    "masked_all_reduce": "--ranks N",
    "survive_rank_loss": "usage: survive_rank_loss [--ranks N]",
}


class Help(SampleTest):
    def test_the_samples_are_found(self) -> None:
        self.assertLessEqual({"all_reduce", "collectives", "ingress_router", *MENTIONS}, set(NAMES))

    def test_help_gives_the_usage_and_status_0(self) -> None:
        for name in NAMES:
            with self.subTest(name):
                result = self.execute([program(name), "--help"], env=NO_GPU)
                self.assertEqual(result.returncode, 0, result.stderr)
                self.assertRegex(result.stdout, rf"^usage: {name.removesuffix('_example')}\b")
                self.assertIn(MENTIONS.get(name, ""), result.stdout)

    def test_an_unknown_flag_is_named_and_gives_status_2(self) -> None:
        for name in NAMES:
            with self.subTest(name):
                result = self.execute([program(name), "--no-such-flag"], env=NO_GPU)
                self.assertEqual(result.returncode, 2, result.stderr)
                self.assertIn("--no-such-flag", result.stderr)
