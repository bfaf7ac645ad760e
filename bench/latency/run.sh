#!/usr/bin/env bash
# run.sh PYTHON COMMAND...: runs the benchmark with a Python that has matplotlib, for --plot.
SLUICE_PYTHON=${SLUICE_PYTHON:-$1} exec "${@:2}"
