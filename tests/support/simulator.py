"""Runs the simulator that $SIM names, with the libraries of $SANITIZERS preloaded if it is set."""

import os
import shlex
import subprocess

STOPPED = 70


def sim(*words):
    environment = dict(os.environ)
    if "SANITIZERS" in environment:
        environment["LD_PRELOAD"] = environment["SANITIZERS"]
        environment["ASAN_OPTIONS"] = "detect_leaks=0:abort_on_error=1"
        environment["UBSAN_OPTIONS"] = "abort_on_error=1"
    return subprocess.run(
        [os.environ["SIM"], *words],
        env=environment,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=120,
        check=False,
    )


def replay(result):
    """Runs the command that a failed run printed."""
    (command,) = result.stderr.split("sim: replay with: ./bazelw run //tests/sim --")[1:]
    return sim(*shlex.split(command.splitlines()[0]))
