# shellcheck shell=bash
# Runs the bundle's five kinds of test, and records one outcome for each case.
# Needs $bundle, $scratch, $pattern, $gpus, $nccl, $python, $users_library_path and the array
# $wrapper.
# shellcheck disable=SC2154

# record passed|failed|skipped NAME
record() { echo "$1 $2" >>"$scratch/outcomes"; }

# selected PREFIX: keeps the lines of standard input for which PREFIX/LINE matches the pattern.
selected() { sed "s|^|$1/|" | grep -E -- "$pattern" | cut -c"$((${#1} + 2))"-; }

# Prints "OUTCOME CASE" for each case in a GoogleTest log. One that started and did not end failed.
gtest_outcomes() {
  awk '
    match($0, /\[ RUN      \] /) { running = substr($0, RSTART + RLENGTH) }
    running != "" && index($0, "[       OK ] " running) { print "passed", running; running = "" }
    running != "" && index($0, "[  SKIPPED ] " running) { print "skipped", running; running = "" }
    running != "" && index($0, "[  FAILED  ] " running) { print "failed", running; running = "" }
    END { if (running != "") print "failed", running }' "$1"
}

# Runs a GoogleTest program. After a crash it starts again with the cases that are left.
run_gtest() {
  local program=$1 name=kit/${1##*/} status outcome case
  local left=$scratch/left log=$scratch/log seen=$scratch/seen
  # compute-sanitizer --require-cuda-init no exits with 0 if the program dies before a CUDA call.
  if ! "${wrapper[@]}" "$program" --gtest_list_tests >"$log" || [[ ! -s $log ]]; then
    record failed "$name (could not list its tests)"
    return
  fi
  awk '/^[^ ]+\.( |$)/ { suite = $1 } /^  [^ ]/ { print suite $1 }' "$log" |
    selected "$name" >"$left"
  sed -n "/DISABLED_/s|^|skipped $name/|p" "$left" >>"$scratch/outcomes"
  sed -i /DISABLED_/d "$left"

  while [[ -s $left ]]; do
    echo "--gtest_filter=$(paste -s -d : "$left")" >"$scratch/flags"
    "${wrapper[@]}" "$program" --gtest_color=no --gtest_flagfile="$scratch/flags" 2>&1 | tee "$log"
    status=${PIPESTATUS[0]}
    gtest_outcomes "$log" >"$seen"
    while read -r outcome case; do record "$outcome" "$name/$case"; done <"$seen"
    if [[ ! -s $seen ]]; then
      sed "s|^|failed $name/|" "$left" >>"$scratch/outcomes"
      return
    fi
    if ((status != 0)) && ! grep -q ^failed "$seen"; then
      record failed "$name (exit status $status outside any test)"
    fi
    cut -d ' ' -f 2 "$seen" | grep -vxFf - "$left" >"$left.next"
    mv "$left.next" "$left"
  done
}

# run_sample PROGRAM [ARG...]: runs a program that checks its own result.
run_sample() {
  local name=${1#"$bundle"/}
  grep -qE -- "$pattern" <<<"$name" || return 0
  if ((gpus == 0)); then
    record skipped "$name"
  elif "${wrapper[@]}" "$@" 2>&1 | tee "$scratch/log"; then
    record passed "$name"
  elif [[ -z $nccl ]] && grep -q 'this machine has no usable NCCL' "$scratch/log"; then
    record skipped "$name"
  else
    record failed "$name"
  fi
}

# Makes a program in $scratch that runs a sample through the wrapper.
wrap_sample() {
  printf '#!/usr/bin/env bash\nexec %s "$@"\n' \
    "$(printf '%q ' "${wrapper[@]}" "$bundle/samples/$1")" >"$scratch/$1"
  chmod +x "$scratch/$1"
}

# Prints the Class.method names in a unittest file; without Python, as far as its text shows them.
python_cases() {
  if [[ -n $python ]]; then
    "$python" -B "$bundle/libexec/run_unittest.py" "$1" --list
  else
    awk -F '[ (:]+' '/^class / { class = $2 } /^    def test/ { print class "." $3 }' "$1"
  fi
}

# run_python FILE [FOLDER]: runs a unittest file, and names its cases python/... or FOLDER/...
run_python() {
  local name=${2:-python}/${1##*/} report=$scratch/report cases status outcome case
  name=${name%.py}
  if ! python_cases "$1" >"$scratch/cases"; then
    record failed "$name (could not list its tests)"
    return
  fi
  mapfile -t cases < <(selected "$name" <"$scratch/cases")
  ((${#cases[@]})) || return 0
  if ((gpus == 0)) || [[ -z $python ]]; then
    for case in "${cases[@]}"; do record skipped "$name/$case"; done
    return
  fi

  : >"$report"
  "$python" -B "$bundle/libexec/run_unittest.py" "$1" --report "$report" --only "${cases[@]}"
  status=$?
  while read -r outcome case; do record "$outcome" "$name/$case"; done <"$report"
  if ((status > 1)) || [[ ! -s $report ]]; then record failed "$name (exit status $status)"; fi
}

# Runs the PyTorch sample with a process for each GPU. PyTorch brings its own NCCL, so this runs
# without the one that the bundle chose, and takes only a missing CUDA runtime from the bundle.
run_pytorch() {
  local name=pytorch/example interpreter=${SLUICE_PYTHON:-python3} reason
  local -x LD_LIBRARY_PATH=${users_library_path:+$users_library_path:}$bundle/lib
  grep -qE -- "$pattern" <<<"$name" || return 0
  if ((gpus == 0)); then
    record skipped "$name (no GPU)"
  elif ! "$interpreter" -c 'import torch; exit(not torch.cuda.is_available())' 2>/dev/null; then
    record skipped "$name (${interpreter##*/} has no PyTorch that finds a GPU)"
  elif "$interpreter" -m torch.distributed.run --standalone --local-addr 127.0.0.1 \
    --nproc-per-node "$gpus" --no-python "${wrapper[@]}" "$interpreter" -B "$bundle/$name.py" 2>&1 |
    tee "$scratch/log"; then
    record passed "$name"
  elif reason=$(grep -m 1 -o 'cannot run here: .*' "$scratch/log"); then
    record skipped "$name ($reason)"
  else
    record failed "$name"
  fi
}

# Runs a test file of the Python package on device arrays. The package builds its operations with
# the machine's toolkit, against the framework's NCCL.
run_package() {
  local name=package/${1##*/} framework=PyTorch probe='import torch; assert torch.cuda.is_available()'
  local -x LD_LIBRARY_PATH=$users_library_path PYTHONPATH=$bundle/python
  local -x CUDA_MODULE_LOADING=EAGER # one thread's kernel waits while another launches its first
  name=${name%.py}
  grep -qE -- "$pattern" <<<"$name/" || return 0
  if [[ $name == */jax_* ]]; then framework=JAX probe='import jax; jax.devices("cuda")'; fi
  if ((gpus == 0)) || ! "${python:-false}" -c "$probe" 2>/dev/null; then
    record skipped "$name (no Python has a $framework that finds a GPU)"
  elif ! "$python" -Bc 'import sluice._build as b; b._nvcc()' 2>/dev/null; then
    record skipped "$name (no nvcc)"
  else
    run_python "$1" package
  fi
}
