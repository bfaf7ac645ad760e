# shellcheck shell=bash
# What --quick runs, the most valuable first. Needs $bundle, $scratch, $budget, $nccl,
# $unsuited, $users_library_path and the array $wrapper.
# shellcheck disable=SC2154
# shellcheck source=tools/bundle/steps.sh
source "$bundle/libexec/steps.sh"
# shellcheck source=tools/bundle/report.sh
source "$bundle/libexec/report.sh"

# Sets $gpus. It leaves out the host's name, and where its libraries are.
describe_machine() {
  step machine 30 "${wrapper[@]}" "$bundle/libexec/probe" machine
  gpus=$(grep -c '^GPU ' "$log")
  {
    cat "$log"
    echo "NCCL in use: ${nccl%% *}" | sed 's/: $/: none/'
    [[ -n $nccl || -z $unsuited ]] ||
      echo "NCCL${unsuited} does not suit this build, so nothing runs across GPUs:" \
        "build the bundle again with NCCL_HOME set to it."
    echo "$(date -u +%F), $(uname -srm)"
    [[ -z ${SLUICE_WRAPPER:-} ]] || echo "Every program runs under ${wrapper[0]##*/}"
    limited 10 sh -c 'nvidia-smi --query-gpu=driver_version,clocks.max.sm,memory.used --format=csv &&
      nvidia-smi topo -m'
    [[ $ending != passed ]] || sed 's/\x1b\[[0-9]*m//g; /^Legend/,$d' "$log"
  } >"$scratch/machine"
  cat "$scratch/machine"
  fenced <"$scratch/machine" >"$parts/machine"
}

# latency NAME SECONDS RANKS CONTENDERS
latency() {
  step "$1" "$2" "${wrapper[@]}" "$bundle/bench/collectives" -b 8 -e 2M -f 4 -g "$3" --only "$4" \
    --table "$table"
  report_latency "$1" "$table"
}

# hardware NAME SECONDS FILTER [SUFFIX]
hardware() {
  gtest_step "$1" "$2" hardware "$3"
  report_cases "${4:-}"
}

# shared_gpu_steps CONTENDERS. NCCL's kernels must be small enough to be resident together.
shared_gpu_steps() {
  local -x NCCL_MULTI_RANK_GPU_ENABLE=1 NCCL_MAX_CTAS=${NCCL_MAX_CTAS:-4}
  hardware "litmus and soak over NCCL on one GPU" 60 '*Unicast' ", on one GPU"
  gtest_step "kit/window over NCCL on one GPU" 30 window '*Unicast*'
  latency "latency over NCCL on one GPU" 40 2 "$1"
}

quick_steps() {
  local kit=tiled,tiled_router,tiled_one_shot,tiled_two_shot,tiled_loop,late
  local baselines=bare,bare_mc,session8,session16,session8_mc,session16_mc,barrier,barrier_walk,nccl
  local ranks=$((gpus > 1 ? gpus : 2)) first=(host window tiles router_tiled norm moe channel) program

  step samples/masked_all_reduce 40 "${wrapper[@]}" "$bundle/samples/masked_all_reduce"
  latency "latency on $ranks ranks" 90 "$ranks" "$kit,$baselines"
  if [[ $ending == failed || $ending == hung ]]; then
    latency "latency on $ranks ranks, with no baselines" 45 "$ranks" "$kit"
  fi
  if ((gpus > 1)); then
    hardware "litmus across GPUs" 60 '*Assumption.*cast'
    hardware "soak across GPUs" 60 '*Soak.*cast'
  fi
  hardware "litmus in loopback" 30 '*Assumption.*Loopback'
  hardware "soak in loopback" 30 '*Soak.*Loopback'
  if ((gpus == 1)); then latency "latency on 8 ranks" 60 8 "$kit,$baselines"; fi
  if ((gpus > 2)); then latency "latency on 2 ranks" 45 2 "$kit,$baselines"; fi
  if ((gpus == 1)) && [[ $share_a_gpu == 1 ]]; then
    shared_gpu_steps "$kit,$baselines"
  fi
  latency "latency of layers" 40 "$ranks" norm_fused,norm_unfused,moe,local
  step pytorch/example 60 env LD_LIBRARY_PATH="$users_library_path" "$bundle/run" ^pytorch/
  step package 120 env LD_LIBRARY_PATH="$users_library_path" "$bundle/run" ^package/

  for program in "${first[@]}"; do
    [[ ! -e $bundle/kit/$program ]] || gtest_step "kit/$program" 40 "$program" '*'
  done
  for program in "$bundle"/samples/*; do
    [[ $program == */masked_all_reduce ]] || step "${program#"$bundle"/}" 30 "${wrapper[@]}" "$program"
  done
  for program in "$bundle"/kit/*; do
    program=${program##*/}
    [[ " hardware ${first[*]} " == *" $program "* ]] || gtest_step "kit/$program" 40 "$program" '*'
  done
}

# finish STATE
finish() {
  kill_step
  write_report "$1" || exit
  printf '\nPlease send back %s\n%s\n' "$report" "$(summary)"
}

run_quick() {
  # NCCL calls its opt-in experimental, so it is kept to steps of its own.
  share_a_gpu=${NCCL_MULTI_RANK_GPU_ENABLE:-0}
  unset NCCL_MULTI_RANK_GPU_ENABLE
  export NCCL_DEBUG=${NCCL_DEBUG:-WARN} SLUICE_CASE_MS=${SLUICE_CASE_MS:-$((2000 * budget / 480))}
  write_report "The run has started." || exit 2
  trap 'finish "The run was interrupted in: $running."; exit 1' INT TERM HUP

  describe_machine
  ((gpus == 0)) || quick_steps
  finish "The run is complete."
  (($(steps_that passed) > 1 && $(steps_that 'failed|hung') == 0))
}
