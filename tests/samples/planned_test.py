"""The samples take real gradients along the planned path, at the floor of trips and crossings."""

import json
import unittest
from functools import reduce

import numpy as np
from cases import reference
from support import CLEAN, FAULTY, SCALED, SIMULATOR, SampleTest

FLOORS = {"auto": (2, 1), "two-shot": (3, 2)}


@unittest.skipUnless(SIMULATOR, "only the simulator counts trips")
class Planned(SampleTest):
    def counted(self):
        return ["--report", str(self.directory / "report.json")]

    def assert_path(self, ranks, path):
        launches = json.loads((self.directory / "report.json").read_text())
        last = [r for r in launches if "work" in r["kernel"]][-ranks:]
        self.assertEqual(sorted(r["gpu"] for r in last), list(range(ranks)))
        self.assertEqual(max((r["round_trips"], r["crossings"]) for r in last), path)

    def test_the_router_with_its_telemetry(self):
        for file in (FAULTY, SCALED):
            x = np.load(file)
            for algo, path in FLOORS.items():
                with self.subTest(file.name, algo=algo):
                    expected = reference.route(x, "value")
                    result = self.assert_routes(file, expected, "--algo", algo, sim=self.counted())
                    self.assert_path(len(x), path)
                    self.assertRegex(result.stderr, r"\d+ tiles, (one|two)-shot")

    def test_the_all_reduce(self):
        for file in (CLEAN, SCALED):
            x = np.load(file)
            with np.errstate(all="ignore"):
                expected = reduce(np.add, x.astype(np.float32), np.float32(0)).astype(x.dtype)
            for algo, path in FLOORS.items():
                with self.subTest(file.name, algo=algo):
                    flags = ["--in", file, "--out", self.output, "--algo", algo]
                    self.sample(*flags, name="all_reduce", gpus=len(x), sim=self.counted())
                    self.assert_path(len(x), path)
                    got, numbers = np.load(self.output), ~np.isnan(expected)
                    self.assertEqual(
                        got[:, numbers].tobytes(), expected[numbers].tobytes() * len(x)
                    )
                    self.assertTrue(np.isnan(got[:, ~numbers]).all())

    def test_two_shot_takes_four_times_the_message(self):
        flags = ["--count", 4096, "--algo", "two-shot", "--json"]
        memory = json.loads(self.sample(*flags).stdout)["symmetric_bytes"]
        self.assertAlmostEqual(memory / (4 * 4096), 4, delta=0.1)
