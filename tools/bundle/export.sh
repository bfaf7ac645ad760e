#!/usr/bin/env bash
# export.sh ARCHIVE [PATH]: copies the bundle to a file or into a directory, by default the user's.
set -euo pipefail
if (($# > 2)) || [[ ${2:-} == -* ]]; then
  echo "usage: ./bazelw run //tools:gpu_bundle -- [PATH]" >&2
  exit 2
fi
cd "${BUILD_WORKING_DIRECTORY:-.}"
target=${2:-.}
if [[ -d $target ]]; then target=$target/${1##*/}; fi
install --mode=644 "$1" "$target"
printf 'Wrote %s (%s). On the GPU machine:\n  tar -xzf %q && sluice-gpu/run --quick\n' \
  "$target" "$(du -h "$target" | cut -f1)" "${target##*/}"
