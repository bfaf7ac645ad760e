#include "samples/cli/lib/array_options.h"

#include <string.h>

#include "samples/cli/lib/log_error.h"
#include "samples/cli/lib/process.h"

#define DEFAULT_RANKS 8
#define DEFAULT_COUNT 4099
#define MAX_COUNT ((size_t)1 << 40)
#define MAX_LANES ((size_t)1 << 24)

static bool parse_limit(const flag *limit, float *value) {
  int count = 0;
  if (!flag_floats(limit, 1, value, &count)) return false;
  return *value >= 0 || log_error("--limit must be 0 or more, not %s", limit->text);
}

bool array_options_parse(int argc, char **argv, const array_flags *flags, array_options *options) {
  flag in = {"--in", true, NULL}, out = {"--out", true, NULL}, weights = {"--weights", true, NULL};
  flag limit = {"--limit", true, NULL}, dtype = {"--dtype", true, NULL},
       algo = {"--algo", true, NULL};
  flag ranks = {"--ranks", true, NULL}, count = {"--count", true, NULL},
       wire = {"--wire", true, NULL};
  flag multicast = {"--multicast", true, NULL}, lanes = {"--lanes", true, NULL},
       help = {"--help", false, NULL};
  flag *const known[] = {&in,           &out,          &weights,      &limit,        &dtype, &algo,
                         &ranks,        &count,        &wire,         &multicast,    &lanes, &help,
                         flags->own[0], flags->own[1], flags->own[2], flags->own[3], NULL};

  memset(options, 0, sizeof *options);
  if (!flags_parse(argc, argv, known)) return false;
  options->help = help.text != NULL;
  if (options->help) return true;

  options->in = in.text;
  options->out = out.text;
  options->has_limit = limit.text != NULL;
  options->has_type = dtype.text != NULL;
  options->has_ranks = ranks.text != NULL;
  options->has_count = count.text != NULL;
  options->has_wire = wire.text != NULL;
  options->ranks = process_ranks(DEFAULT_RANKS);
  options->count = DEFAULT_COUNT;

  /* Choices are in the order of their enums, whose first member is the default. */
  int type_at = 0, algo_at = 0, wire_at = 0, multicast_at = 0;
  size_t lane_count = 0;
  bool ok = flag_choice(&dtype, flags->types, &type_at) &&
            flag_choice(&algo, flags->algorithms, &algo_at) &&
            flag_choice(&wire, "sentinel|ll", &wire_at) &&
            flag_choice(&multicast, "auto|off|on", &multicast_at) &&
            flag_floats(&weights, SL_MAX_RANKS, options->weights, &options->weight_count) &&
            parse_limit(&limit, &options->limit) &&
            flag_integer(&ranks, 1, SL_MAX_RANKS, &options->ranks) &&
            flag_integer(&count, 0, MAX_COUNT, &options->count) &&
            flag_integer(&lanes, 1, MAX_LANES, &lane_count);
  options->type = (sl_type)type_at;
  options->has_algorithm = algo_at != 0;
  options->algorithm = options->has_algorithm ? (sl_algorithm)(algo_at - 1) : SL_ONE_SHOT;
  options->channel.wire = (sl_wire)wire_at;
  options->channel.multicast = (sl_multicast)multicast_at;
  options->channel.lanes = (sl_u32)lane_count;
  return ok;
}
