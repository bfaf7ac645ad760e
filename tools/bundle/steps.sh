# shellcheck shell=bash
# Runs the steps of --quick, each under a time limit. Needs $bundle, $scratch, $budget, $nccl and the
# array $wrapper.
# shellcheck disable=SC2154

log=$scratch/log table=$scratch/table.md
grace=2   # seconds to end after SIGTERM
reserve=4 # for that, and to write the report
group=    # the process group of the step that is running

# Nothing here waits for a killed process, which a hung GPU can keep for ever.
kill_step() {
  [[ -z $group ]] || kill -KILL -- "-$group" 2>/dev/null
  group=
}

# limited SECONDS COMMAND...: runs it into $log, for that much of a budget of 480 s, and sets $ending
# to passed, failed, hung, unfinished or "not run". At its limit a step has hung if it was silent for
# the last half, and is otherwise just unfinished.
limited() {
  local share=$(($1 * budget / 480)) left=$((budget - reserve - SECONDS)) start=$SECONDS
  local limit status tick
  share=$((share < 6 ? 6 : share))
  limit=$((share < left ? share : left))
  ending="not run" seconds=0
  rm -f "$log" && : >"$log"
  ((limit > 0)) || return 0

  TMPDIR=$scratch timeout -k "$grace" "$limit" "${@:2}" >"$log" 2>&1 </dev/null &
  group=$!
  wait "$group" 2>/dev/null
  status=$? seconds=$((SECONDS - start))
  # timeout has waited for its child alone, and torchrun must still stop workers of other groups.
  for ((tick = 0; status == 124 && tick < 10 * grace; tick++)); do
    kill -0 -- "-$group" 2>/dev/null || break
    sleep 0.1
  done
  kill_step
  if ((status == 0)); then
    ending=passed
  elif ((seconds < limit || (status != 124 && status != 137))); then
    ending=failed
    echo "(exit status $status)" >>"$log"
  elif ((2 * ($(date +%s) - $(date -r "$log" +%s)) > share)); then
    ending=hung
  else
    ending=unfinished
  fi
}

# step NAME SECONDS COMMAND...: a program that checks its own result. One that is cut off has failed
# if a unittest case has, or if it has put a wrong value in $table.
step() {
  report_start "$1"
  rm -f "$table"
  limited "${@:2}"
  local detail
  if [[ $ending == unfinished ]] &&
    grep -qsE '(^|\.\.\. )(FAIL|ERROR)$|\*\*wrong\*\*' "$log" "$table"; then
    ending=failed
  fi
  if [[ $ending == failed ]] && ! grep -qE '^failed (pytorch|package)/' "$log" &&
    detail=$(grep -m 1 -oE "this machine has no usable NCCL|skipped (pytorch|package)/.*" "$log"); then
    ending=skipped
  fi
  report_step "$1" "$ending" "$seconds" "${detail:-}"
}

# gtest_step NAME SECONDS PROGRAM FILTER: leaves "OUTCOME CASE" lines in $scratch/cases.
gtest_step() {
  local cases=$scratch/cases detail='' outcome count
  report_start "$1"
  limited "$2" "${wrapper[@]}" "$bundle/kit/$3" --gtest_color=no --gtest_filter="$4"
  gtest_outcomes "$log" >"$cases"
  if [[ $ending == hung || $ending == unfinished ]] &&
    grep -E '^\[ +(RUN|OK|SKIPPED|FAILED) +\]' "$log" | tail -n 1 | grep -q '^\[ RUN'; then
    sed -i "\$s/^failed/$ending/" "$cases"
  fi
  for outcome in passed failed skipped; do
    count=$(grep -c "^$outcome " "$cases") && detail+="$count $outcome, "
  done
  detail+=$(grep -m 3 -E '^(failed|hung|unfinished) ' "$cases" | sed 's/ / in /' | paste -s -d ';')
  if [[ $ending != hung ]] && grep -q '^failed ' "$cases"; then ending=failed; fi
  if [[ $ending == passed ]] && ! grep -q '^passed ' "$cases"; then ending=skipped; fi
  report_step "$1" "$ending" "$seconds" "${detail%, }"
}
