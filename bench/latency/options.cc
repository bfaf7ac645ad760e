#include "bench/latency/options.h"

#include <sluice/types.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <cstring>
#include <map>
#include <sstream>

#include "samples/cli/lib/flags.h"
#include "samples/cli/lib/log_error.h"

namespace bench {
namespace {

constexpr size_t kMostBytes = size_t{1} << 30, kMostSizes = 1000;

// nccl-tests' flags, by both of their names.
constexpr const char *kAliases[][2] = {
    {"-b", "--minbytes"}, {"-e", "--maxbytes"}, {"-i", "--stepbytes"},    {"-f", "--stepfactor"},
    {"-g", "--ngpus"},    {"-n", "--iters"},    {"-w", "--warmup_iters"}, {"-G", "--cudagraph"},
    {"-d", "--datatype"}, {"-o", "--op"},       {"-J", "--output_file"}};

bool Bytes(const flag *f, size_t *bytes) {
  if (f->text == nullptr) return true;
  char *end = nullptr;
  size_t number = std::strtoull(f->text, &end, 10);
  const char *suffixes = "KMG";
  const char *suffix = *end == '\0' ? nullptr : std::strchr(suffixes, std::toupper(*end));
  auto shift = suffix == nullptr ? 0 : 10 * (suffix - suffixes + 1);
  if (!std::isdigit(static_cast<unsigned char>(f->text[0])) || end[suffix != nullptr] != '\0' ||
      number == 0 || number > kMostBytes >> shift || (number << shift) % sizeof(float) != 0) {
    return log_error("%s takes a multiple of 4 up to 1G, such as 8, 64K or 1M, not '%s'", f->name,
                     f->text);
  }
  *bytes = number << shift;
  return true;
}

bool Integer(const flag *f, size_t least, size_t most, std::optional<size_t> *value) {
  return f->text == nullptr || flag_integer(f, least, most, &value->emplace());
}

bool Sizes(const flag *begin, const flag *end, const flag *step, const flag *factor,
           std::vector<size_t> *sizes) {
  size_t least = 8, most = 1 << 20, added = 0, times = step->text == nullptr ? 2 : 1;
  if (step->text != nullptr && factor->text != nullptr) {
    return log_error("give %s or %s, not both", step->name, factor->name);
  }
  if (!Bytes(begin, &least) || !Bytes(end, &most) || !Bytes(step, &added) ||
      !flag_integer(factor, 2, 1 << 20, &times)) {
    return false;
  }
  if (least > most) return log_error("the first size, %zu, is above the last, %zu", least, most);
  for (size_t bytes = least; bytes <= most; bytes = bytes * times + added) {
    if (sizes->size() == kMostSizes) return log_error("that is over %zu sizes", kMostSizes);
    sizes->push_back(bytes);
  }
  return true;
}

bool Names(const flag &f, const std::vector<std::string> &names, std::vector<std::string> *chosen) {
  if (f.text == nullptr) return true;
  std::istringstream list(f.text);
  for (std::string name; std::getline(list, name, ',');) {
    if (std::find(names.begin(), names.end(), name) == names.end()) {
      return log_error("%s: '%s' is no contender: --help lists them", f.name, name.c_str());
    }
    chosen->push_back(name);
  }
  return true;
}

}  // namespace

std::string Usage(const std::vector<std::string> &names) {
  std::string text =
      "usage: collectives [-b 8] [-e 1M] [-f 2] [-g RANKS] [FLAG...]\n"
      "Times the kit beside NCCL and the machine's floor, and checks every result.\n"
      "  -b, --minbytes SIZE     the first size on each rank (default 8)\n"
      "  -e, --maxbytes SIZE     the last (default 1M)\n"
      "  -f, --stepfactor N      from one size to the next (default 2)\n"
      "  -i, --stepbytes SIZE    or a step to add\n"
      "  -g, --ngpus N           ranks (default: the GPUs, and at least 2); with fewer GPUs, all\n"
      "                          ranks share one\n"
      "  -n, --iters N           calls in a graph (default 100; simulated, 1)\n"
      "  -w, --warmup_iters N    replays that are not timed (default 3; simulated, 0)\n"
      "  -G, --cudagraph N       replays that are timed (default 21; simulated, 1)\n"
      "  -d, --datatype float    the only value: each contender has its own type\n"
      "  -o, --op sum            the only operation\n"
      "  -J, --output_file FILE  writes the results as JSON\n"
      "  --table FILE            writes them as a Markdown table, again after each size\n"
      "  --plot FILE             draws them as an SVG, with the matplotlib of $SLUICE_PYTHON\n"
      "                          or python3\n"
      "  --only NAME,...         what to run (default: all but atomic):";
  for (size_t i = 0; i < names.size(); i++) text += (i % 6 == 0 ? "\n      " : " ") + names[i];
  return text + "\n";
}

bool ParseOptions(int argc, char **argv, const std::vector<std::string> &names, Options *options) {
  flag plot = {"--plot", true, nullptr}, only = {"--only", true, nullptr};
  flag table = {"--table", true, nullptr}, help = {"--help", false, nullptr};
  std::map<std::string, flag> flags;
  std::vector<flag *> known = {&plot, &table, &only, &help};
  for (const auto &pair : kAliases) {
    for (const char *name : pair) known.push_back(&(flags[name] = {name, true, nullptr}));
  }
  known.push_back(nullptr);
  if (!flags_parse(argc, argv, known.data())) return false;
  for (const auto &[brief, full] : kAliases) {
    if (flags[full].text != nullptr) flags[brief] = flags[full];
  }

  options->help = help.text != nullptr;
  if (flags["-J"].text != nullptr) options->json = flags["-J"].text;
  if (table.text != nullptr) options->table = table.text;
  if (plot.text != nullptr) options->plot = plot.text;
  int choice = 0;
  return Sizes(&flags["-b"], &flags["-e"], &flags["-i"], &flags["-f"], &options->sizes) &&
         Integer(&flags["-g"], 2, SL_MAX_RANKS, &options->ranks) &&
         Integer(&flags["-n"], 1, 10000, &options->calls) &&
         Integer(&flags["-w"], 0, 10000, &options->warm_ups) &&
         Integer(&flags["-G"], 1, 10000, &options->replays) &&
         flag_choice(&flags["-d"], "float", &choice) && flag_choice(&flags["-o"], "sum", &choice) &&
         Names(only, names, &options->only);
}

}  // namespace bench
