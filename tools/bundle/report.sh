# shellcheck shell=bash
# The file that --quick leaves. It is written again before and after each step, so it is whole
# whenever the run ends. Needs $scratch and $budget, and steps.sh.
# shellcheck disable=SC2154

report=$PWD/sluice-report-$(date -u +%Y%m%d-%H%M%S).md
parts=$scratch/report running=
mkdir "$parts"
touch "$parts"/{machine,steps,latency,cases,logs,not_run}

steps_that() { grep -cE "^\|[^|]*\| ($1) \|" "$parts/steps"; }

summary() {
  echo "$(steps_that passed) passed, $(steps_that 'failed|hung') failed," \
    "$(($(steps_that 'skipped|unfinished') + $(wc -l <"$parts/not_run"))) skipped"
}

# section TITLE PART [TABLE'S HEAD...]
section() {
  [[ -s $parts/$2 ]] || return 0
  printf '%s\n' '' "## $1" "${@:3}"
  cat "$parts/$2"
}

# write_report STATE
write_report() {
  {
    printf '%s\n' '# Sluice GPU report' '' "Steps: $(summary), after $SECONDS of $budget s. $1"
    section Machine machine
    section Latency latency
    section 'Assumptions and soak' cases '' '| Case | Outcome | Detail |' '|---|---|---|'
    section Steps steps '' '| Step | Outcome | Seconds | Detail |' '|---|---|---|---|'
    section 'Not run, for want of time' not_run ''
    section Logs logs
  } >"$report"
}

# Prints standard input as a block of code.
fenced() { printf '%s\n' '' '```text' "$(tr -d '\0')" '```'; }

report_start() {
  running=$1
  ((SECONDS >= budget - reserve)) || write_report "The run had got as far as starting: $running."
}

# report_step NAME OUTCOME SECONDS DETAIL: also keeps both ends of a failure's log, less the cases
# that passed or were skipped.
report_step() {
  if [[ $2 == "not run" ]]; then
    echo "- $1" >>"$parts/not_run"
    return
  fi
  echo "| $1 | $2 | $3 | $4 |" >>"$parts/steps"
  echo "$2: $1 ($3 s${4:+; $4})"
  [[ $2 == failed || $2 == hung ]] || return 0
  printf '\n### %s\n' "$1" >>"$parts/logs"
  awk '/^\[ RUN      \]/ { printf "%s", held; held = "" }
    { held = held $0 "\n" }
    /^\[ +(OK|SKIPPED) +\]/ { held = "" }
    /^\[  FAILED  \]/ { printf "%s", held; held = "" }
    END { printf "%s", held }' "$log" |
    awk 'NR <= 30 { print; next } { end[NR] = $0; delete end[NR - 30] }
      END { if (NR > 60) print "..."; for (n = NR - 29; n <= NR; n++) if (n in end) print end[n] }' |
    cut -c 1-400 | fenced >>"$parts/logs"
}

# report_cases SUFFIX: a row for each of the last step's cases, with its tally or why it was skipped.
report_cases() {
  awk -v suffix="$1" '
    FILENAME == ARGV[1] {
      if (/^\[ RUN      \] /) running = $4
      if (skipped) detail[running] = $0
      skipped = /: Skipped$/
      if (sub(/^tally: /, "")) detail[running] = $0
      next
    }
    { print "| `" $2 "`" suffix " | " $1 " | " detail[$2] " |" }
  ' "$log" "$scratch/cases" >>"$parts/cases"
}

# report_latency NAME TABLE: the table so far, and the benchmark's own output, which has the spread.
report_latency() {
  [[ -s $2 ]] || return 0
  { printf '\n### %s\n\n' "$1" && cat "$2"; } >>"$parts/latency"
  [[ $ending == passed ]] || return 0
  { printf '\n### %s\n' "$1" && sed -n '/ NCCL \(INFO\|WARN\) /d; /^# /,$p' "$log" | fenced; } >>"$parts/logs"
}
