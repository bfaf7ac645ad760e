#!/usr/bin/env bash
# run.sh PYTHON SCRIPT [ARGS...]: runs a script of bench/sass from the root of its files.
cd "$(dirname "$2")/../.." || exit
unset BUILD_WORKING_DIRECTORY
export PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=.
exec "$@"
