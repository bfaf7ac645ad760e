"""The examples, as a user runs them. The first downloads its model."""

import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

EXAMPLES = Path(__file__).absolute().parents[1] / "examples"


def run(name, *flags):
    done = subprocess.run([sys.executable, EXAMPLES / name, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Examples(unittest.TestCase):
    def test_three_ranks_decode_the_tokens_that_transformers_does(self):
        output = run("tensor_parallel_decode.py")
        self.assertRegex(output, "rank 2: ' Paris")
        self.assertIn("the 12 tokens are the same on every rank", output)

    def test_the_guarded_run_learns_on_and_names_the_rank(self):
        with tempfile.TemporaryDirectory() as scratch:
            output = run("guarded_training.py", "--plot", f"{scratch}/loss.png")
            self.assertEqual(Path(scratch, "loss.png").read_bytes()[:4], b"\x89PNG")
        plain, guarded = re.findall(r"loss (\S+) before the NaN, and (\S+) at", output)
        self.assertEqual(plain, (guarded[0], "nan"))
        self.assertLess(float(guarded[1]), float(guarded[0]) / 2)
        self.assertEqual(
            re.findall("rank .* sent.*", output), ["rank 1 sent bad values from step 25 on"]
        )
