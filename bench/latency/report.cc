#include "bench/latency/report.h"

#include <cmath>
#include <cstdarg>
#include <cstdio>
#include <nlohmann/json.hpp>

namespace bench {
namespace {

const char *BasisName(Basis basis) {
  if (basis == Basis::kSimulated) return "simulated";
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

std::string Method(const Results &results) {
  const Floor &floor = results.floor;
  return Format(
      "# time: the median of %zu replays of a graph of %zu calls, for one call on the slowest "
      "rank, less an empty kernel\n"
      "# floor: %s us = 2 L2 round trips of %s us + a remote store of %s us\n",
      results.replays, results.calls, Decimal(floor.AllReduce()).c_str(),
      Decimal(floor.round_trip).c_str(), Decimal(floor.RemoteStore()).c_str());
}

std::string Findings(const Results &results) {
  std::string text = "#\n";
  if (std::isfinite(results.streaming.copy)) {
    text += Format("# local: a copy moves %.0f GB/s, and masked accumulation %.0f GB/s\n",
                   results.streaming.copy, results.streaming.masked);
  }
  for (const Crossover &crossover : Crossovers(results)) {
    text += "# crossover: " + Sentence(crossover) + "\n";
  }
  for (const Target &target : Targets(results)) {
    std::string verdict = Decimal(target.value) + (target.Met() ? ", met" : ", missed");
    text += Format("# target: %s, at %s %.2f: %s\n", target.what.c_str(),
                   target.at_least ? "least" : "most", target.goal,
                   std::isnan(target.value) ? "not measured" : verdict.c_str());
  }
  return text;
}

bool IsBaseline(Family family) {
  return family == Family::kBare || family == Family::kLlSession || family == Family::kBarrier ||
         family == Family::kNccl;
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
  bool timed = results.basis != Basis::kSimulated;
  std::string text = "# " + Caption(results) + "\n";
  text += timed ? Method(results) : "# results are checked, and nothing is timed\n";
  for (const std::string &note : results.notes) text += "# " + note + "\n";
  for (const std::string &name : results.Names()) text += Table(results, name);
  return timed ? text + Findings(results) : text;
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
                {"rows", rows},
                {"crossovers", crossovers},
                {"targets", targets},
                {"notes", results.notes}};
  return json.dump(-1, ' ', false, Value::error_handler_t::replace) + "\n";
}

}  // namespace bench
