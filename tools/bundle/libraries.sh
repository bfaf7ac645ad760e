# shellcheck shell=bash
# Chooses the shared libraries that the bundle's programs run with. Needs $bundle and $scratch.
# shellcheck disable=SC2154

# Prints the places where this machine may keep libnccl.so.2, best first.
nccl_candidates() {
  local directory python
  {
    [[ -z ${NCCL_HOME:-} ]] || printf '%s\n' "$NCCL_HOME"/{lib,lib64}
    tr : '\n' <<<"${LD_LIBRARY_PATH:-}"
    PATH=$PATH:/sbin ldconfig -p 2>/dev/null | sed -n 's|.* => \(.*\)/libnccl\.so\.2$|\1|p'
    printf '%s\n' "${CUDA_HOME:-/usr/local/cuda}"/{lib,lib64} "${CONDA_PREFIX:+$CONDA_PREFIX/lib}"
    for python in "${SLUICE_PYTHON:-python3}" python; do
      timeout -s KILL 5 "$python" 2>/dev/null \
        -c 'import sys; [print(p + "/nvidia/nccl/lib") for p in sys.path]'
    done
  } | while IFS= read -r directory; do
    [[ -z $directory || ! -e $directory/libnccl.so.2 ]] || realpath -s "$directory/libnccl.so.2"
  done
}

# Sets library_path so that every program loads with the given NCCL, or fails. The C++ library is
# the machine's if that is new enough, else the one beside NCCL, else the bundle's.
link_with() {
  local directory=$scratch/lib cxx
  mkdir -p "$directory"
  ln -sfn "$1" "$directory/libnccl.so.2"
  library_path=$directory:$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  for cxx in "" "${1%/*}" "$bundle/lib/cxx"; do
    rm -f "$directory"/{libstdc++.so.6,libgcc_s.so.1}
    if [[ -n $cxx ]]; then
      [[ -e $cxx/libstdc++.so.6 ]] || continue
      ln -s "$cxx"/{libstdc++.so.6,libgcc_s.so.1} "$directory"
    fi
    LD_LIBRARY_PATH=$library_path ldd -r "$bundle"/{kit,samples}/* "$bundle/libexec/probe" 2>&1 |
      grep -E 'not found|undefined symbol' >"$scratch/unresolved" || return 0
  done
  return 1
}

# Exports LD_LIBRARY_PATH, and sets nccl to a description of the NCCL in use, or to nothing.
# unsuited gets the versions that it passed over.
choose_libraries() {
  local candidate version
  nccl='' unsuited=''
  while [[ ${SLUICE_NO_NCCL:-0} != 1 ]] && IFS= read -r candidate; do
    version=
    if link_with "$candidate" &&
      version=$(LD_LIBRARY_PATH=$library_path "$bundle/libexec/probe" nccl); then
      nccl="$version from $candidate"
      break
    fi
    unsuited+=" ${version:-of another version}"
    echo "Passing over $candidate: it does not match the NCCL that the bundle was built with." >&2
  done < <(nccl_candidates)

  if [[ -z $nccl ]] && ! link_with "$bundle/lib/no_nccl/libnccl.so.2"; then
    sort -u "$scratch/unresolved" | head -n 5 >&2
    echo "The programs do not load here: build the bundle on a system as old as this one." >&2
    exit 1
  fi
  export LD_LIBRARY_PATH=$library_path
}
