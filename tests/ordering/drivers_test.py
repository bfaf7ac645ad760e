"""Runs each driver in $DRIVERS under many seeds. The test of NAME.ARCH.ptx is test_NAME_ARCH."""

import os
from pathlib import Path

from simulator import CasesTest, run_cases

SEEDS = 30
MACHINES = {"net": ["--gpus", 10, "--nodes", 5]}


class Drivers(CasesTest):
    def drive(self, ptx):
        name, arch, _ = ptx.name.split(".")
        flags = [*MACHINES.get(name, ["--gpus", 2]), "--arch", arch.removeprefix("sm_")]
        suite = name.title().replace("_", "")
        done = run_cases(f"{suite}.*", *flags, "--seeds", SEEDS, env={"DRIVER": str(ptx)})
        self.assert_passes(done, SEEDS, cases=2 if name in ("rounds", "norm") else 1)


for path in Path(os.environ["DRIVERS"]).glob("*.ptx"):
    setattr(Drivers, "test_" + path.stem.replace(".", "_"), lambda self, ptx=path: self.drive(ptx))
