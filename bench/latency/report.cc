#include "bench/latency/report.h"

#include <algorithm>
#include <cmath>
#include <cstdarg>
#include <cstdio>
#include <functional>
#include <nlohmann/json.hpp>

namespace bench {
namespace {

const char *BasisName(Basis basis) {
  if (basis == Basis::kSimulated) return "simulated";
  if (basis == Basis::kSharedGpu) return "measured over NCCL on one GPU";
  return basis == Basis::kLoopback ? "measured in loopback" : "measured across GPUs";
}

size_t Count(const Row &row) { return row.bytes / (row.IsBf16() ? 2 : 4); }
const char *TypeName(const Row &row) { return row.IsBf16() ? "bfloat16" : "float"; }

struct Column {
  const char *heading, *unit, *key;
  Figure value;
};

std::vector<Column> Columns(const Results &results, const Row &row) {
  Derived derived = Derive(results, row);
  return {{"time", "(us)", "time_us", row.Latency()},
          {"algbw", "(GB/s)", "algbw", derived.algbw},
          {"busbw", "(GB/s)", "busbw", derived.busbw},
          {"p10", "(us)", "p10_us", row.raw.low - row.empty},
          {"p90", "(us)", "p90_us", row.raw.high - row.empty},
          {"raw", "(us)", "raw_us", row.raw.median},
          {"/floor", "", "over_floor", derived.over_floor},
          {"/session", "", "over_session", derived.over_session},
          {"/barrier", "", "over_barrier", derived.over_barrier},
          {"/nccl", "", "over_nccl", derived.over_nccl}};
}

std::string Decimal(Figure value) { return std::isfinite(value) ? Format("%.3f", value) : "-"; }

std::string Table(const Results &results, const std::string &name) {
  constexpr size_t kWrongAt = 3;  // where nccl-tests has it
  std::string headings, units, lines;
  for (const Row &row : results.rows) {
    if (row.name != name) continue;
    headings = Format("#%11s %11s %9s", "size", "count", "type");
    units = Format("#%11s %11s %9s", "(B)", "(elements)", "");
    lines += Format("%12zu %11zu %9s", row.bytes, Count(row), TypeName(row));
    auto add = [&](const char *heading, const char *unit, const std::string &value) {
      headings += Format(" %9s", heading);
      units += Format(" %9s", unit);
      lines += Format(" %9s", value.c_str());
    };
    std::vector<Column> columns = Columns(results, row);
    for (size_t c = 0; c < columns.size(); c++) {
      if (c == kWrongAt) add("#wrong", "", std::to_string(row.wrong));
      if (results.basis == Basis::kSimulated) continue;
      add(columns[c].heading, columns[c].unit, Decimal(columns[c].value));
    }
    lines += "\n";
  }
  units.erase(units.find_last_not_of(' ') + 1);
  return "#\n# " + name + "\n" + headings + "\n" + units + "\n" + lines;
}

std::string Sentence(const Crossover &c) {
  std::string range = SizeName(c.smallest) + " to " + SizeName(c.largest);
  if (c.from == 0) return c.second + " does not overtake " + c.first + " from " + range;
  if (c.from == c.smallest) return c.second + " is ahead of " + c.first + " from " + range;
  return c.second + " overtakes " + c.first + " at " + SizeName(c.from) + ", and stays ahead to " +
         SizeName(c.largest);
}

using Lines = std::vector<std::string>;

std::string Joined(const char *prefix, const Lines &lines) {
  std::string text;
  for (const std::string &line : lines) text += prefix + line + "\n";
  return text;
}

// How to read the figures.
Lines Method(const Results &results) {
  if (results.basis == Basis::kSimulated) return {"results are checked, and nothing is timed"};
  const Floor &floor = results.floor;
  return {Format("time: the median of %zu replays of a graph of %zu calls, for one call on the "
                 "slowest rank, less an empty kernel",
                 results.replays, results.calls),
          Format("floor: %s us = 2 L2 round trips of %s us + a remote store of %s us",
                 Decimal(floor.AllReduce()).c_str(), Decimal(floor.round_trip).c_str(),
                 Decimal(floor.RemoteStore()).c_str())};
}

Lines Findings(const Results &results) {
  Lines lines;
  if (results.basis == Basis::kSimulated) return lines;
  if (std::isfinite(results.streaming.copy)) {
    lines.push_back(Format("local: a copy moves %.0f GB/s, and masked accumulation %.0f GB/s",
                           results.streaming.copy, results.streaming.masked));
  }
  if (const Waiting &waiting = results.waiting; std::isfinite(waiting.late)) {
    lines.push_back(
        Format("late: tiled at %s ends %.1f us after a rank that is %d ms late starts, "
               "and takes %.1f us with none late",
               SizeName(waiting.bytes).c_str(), waiting.late, kLateMs, waiting.prompt));
    lines.push_back(Format("clock: %%globaltimer steps by %.0f ns", waiting.clock_step_ns));
  }
  for (const Crossover &crossover : Crossovers(results)) {
    lines.push_back("crossover: " + Sentence(crossover));
  }
  for (const Target &target : Targets(results)) {
    std::string verdict = Decimal(target.value) + (target.Met() ? ", met" : ", missed");
    lines.push_back(Format("target: %s, at %s %.2f: %s", target.what.c_str(),
                           target.at_least ? "least" : "most", target.goal,
                           std::isnan(target.value) ? "not measured" : verdict.c_str()));
  }
  return lines;
}

constexpr std::pair<Family, const char *> kBaselines[] = {{Family::kBare, "hand-written"},
                                                          {Family::kLlSession, "LL session"},
                                                          {Family::kBarrier, "barrier kernel"},
                                                          {Family::kNccl, "`ncclAllReduce`"}};

bool IsBaseline(Family family) {
  return std::any_of(std::begin(kBaselines), std::end(kBaselines),
                     [&](const auto &baseline) { return baseline.first == family; });
}

// The fastest of the chosen rows of that size, unless one of them is wrong.
std::string Cell(const Results &results, size_t bytes,
                 const std::function<bool(const Row &)> &chosen) {
  const Row *best = nullptr;
  for (const Row &row : results.rows) {
    if (row.bytes != bytes || !chosen(row)) continue;
    if (row.wrong != 0) return "**wrong**";
    if (best == nullptr || row.Latency() < best->Latency()) best = &row;
  }
  if (best == nullptr) return "-";
  if (results.basis == Basis::kSimulated) return "right";
  return Format("%.2f (%.2f)", best->Latency(), best->raw.median);
}

std::string Caption(const Results &results) {
  return Format("%s: %d ranks on %s, %s multicast", BasisName(results.basis), results.ranks,
                results.device.c_str(), results.multicast ? "with" : "without");
}

}  // namespace

std::string Format(const char *format, ...) {
  va_list arguments, again;
  va_start(arguments, format);
  va_copy(again, arguments);
  std::string text(std::vsnprintf(nullptr, 0, format, arguments), '\0');
  (void)std::vsnprintf(text.data(), text.size() + 1, format, again);
  va_end(again);
  va_end(arguments);
  return text;
}

std::string SizeName(size_t bytes) {
  const char *const units[] = {"B", "KiB", "MiB", "GiB"};
  int unit = 0;
  for (; unit < 3 && bytes != 0 && bytes % 1024 == 0; unit++) bytes /= 1024;
  return Format("%zu %s", bytes, units[unit]);
}

std::string Text(const Results &results) {
  std::string text = "# " + Caption(results) + "\n";
  text += Joined("# ", Method(results)) + Joined("# ", results.notes);
  for (const std::string &name : results.Names()) text += Table(results, name);
  Lines findings = Findings(results);
  return findings.empty() ? text : text + "#\n" + Joined("# ", findings);
}

std::string Markdown(const Results &results) {
  const std::vector<size_t> sizes = results.Sizes();
  Lines lines = {"| Size |", "|---|"};
  for (size_t bytes : sizes) lines.push_back("| " + SizeName(bytes) + " |");
  auto add = [&](const std::string &heading, const std::function<std::string(size_t)> &cell) {
    lines[0] += " " + heading + " |";
    lines[1] += "---|";
    for (size_t s = 0; s < sizes.size(); s++) lines[2 + s] += " " + cell(sizes[s]) + " |";
  };
  auto add_best = [&](const std::string &heading, const std::function<bool(const Row &)> &chosen) {
    if (std::none_of(results.rows.begin(), results.rows.end(), chosen)) return;
    add(heading, [&](size_t bytes) { return Cell(results, bytes, chosen); });
  };

  for (const std::string &name : results.Names()) {
    add_best("`" + name + "`",
             [&](const Row &row) { return row.name == name && !IsBaseline(row.family); });
  }
  Figure floor = results.floor.AllReduce();
  add("floor", [&](size_t) { return std::isfinite(floor) ? Format("%.2f", floor) : "-"; });
  for (const auto &baseline : kBaselines) {
    add_best(baseline.second, [&](const Row &row) { return row.family == baseline.first; });
  }

  std::string what = "Microseconds, with the raw time in brackets, ";
  if (results.basis == Basis::kSimulated) what = "Results, ";
  return what + Caption(results) + ".\n\n" + Joined("", lines) + "\n" +
         Joined("- ", Method(results)) + Joined("- ", Findings(results)) +
         Joined("- ", results.notes);
}

std::string Json(const Results &results) {
  using Value = nlohmann::ordered_json;  // which writes NaN as null
  Value rows = Value::array(), crossovers = Value::array(), targets = Value::array();
  for (const Row &row : results.rows) {
    rows.push_back({{"name", row.name},
                    {"size", row.bytes},
                    {"count", Count(row)},
                    {"type", TypeName(row)},
                    {"wrong", row.wrong}});
    for (const Column &column : Columns(results, row)) rows.back()[column.key] = column.value;
    rows.back()["baseline"] = IsBaseline(row.family);
  }
  for (const Crossover &c : Crossovers(results)) {
    crossovers.push_back({{"first", c.first},
                          {"second", c.second},
                          {"from", c.from == 0 ? Value() : Value(c.from)}});
  }
  for (const Target &t : Targets(results)) {
    targets.push_back(
        {{"what", t.what}, {"value", t.value}, {t.at_least ? "at_least" : "at_most", t.goal}});
  }
  Value json = {{"basis", BasisName(results.basis)},
                {"device", results.device},
                {"ranks", results.ranks},
                {"multicast", results.multicast},
                {"calls", results.calls},
                {"replays", results.replays},
                {"floor_us", results.floor.AllReduce()},
                {"l2_round_trip_us", results.floor.round_trip},
                {"remote_store_us", results.floor.RemoteStore()},
                {"copy_gbps", results.streaming.copy},
                {"masked_gbps", results.streaming.masked},
                {"prompt_us", results.waiting.prompt},
                {"late_us", results.waiting.late},
                {"clock_step_ns", results.waiting.clock_step_ns},
                {"rows", rows},
                {"crossovers", crossovers},
                {"targets", targets},
                {"notes", results.notes}};
  return json.dump(-1, ' ', false, Value::error_handler_t::replace) + "\n";
}

}  // namespace bench
