"""Runs the programs that scenario.h gives a main."""

import os
import unittest
from pathlib import Path

from simulator import STOPPED, sim


def line_of(source, what):
    """A pattern for the source line whose comment is "Line of the `what`."."""
    lines = Path(__file__).with_name(source).read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"Line of the {what}."))
    return rf"{source}:{number}\b"


class ScenarioTest(unittest.TestCase):
    program = "PROGRAM"  # the variable that names it

    def run_scenario(self, scenario, *flags):
        return sim("--gpus", "2", *flags, os.environ[self.program], scenario)

    def output(self, scenario, *flags):
        result = self.run_scenario(scenario, *flags)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return result.stdout

    def numbers(self, scenario, *flags):
        return [int(word) for word in self.output(scenario, *flags).split()]

    def assert_stops(self, scenario, *patterns, flags=()):
        result = self.run_scenario(scenario, *flags)
        self.assertEqual(result.returncode, STOPPED, result.stderr)
        for pattern in patterns:
            self.assertRegex(result.stderr, pattern)
