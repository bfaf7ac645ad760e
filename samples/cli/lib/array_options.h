/* The flags of the samples that reduce an array over its first axis. */
#ifndef SAMPLES_CLI_LIB_ARRAY_OPTIONS_H
#define SAMPLES_CLI_LIB_ARRAY_OPTIONS_H

#include <sluice/host.h>
#include <stdbool.h>
#include <stddef.h>

#include "samples/cli/lib/flags.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  const char *in;  /* or null */
  const char *out; /* or null */
  size_t ranks;
  size_t count;
  sl_config channel; /* lanes is 0 without --lanes */

  int weight_count; /* 0 without --weights */
  float weights[SL_MAX_RANKS];
  float limit;
  sl_type type;
  sl_algorithm algorithm;

  /* Which flags were given; --algo auto does not count. */
  bool help, has_ranks, has_count, has_wire, has_limit, has_type, has_algorithm;
} array_options;

/* What one sample adds to them. */
typedef struct {
  const char *types;      /* the choices of --dtype, in sl_type's order */
  const char *algorithms; /* those of --algo: auto, then in sl_algorithm's order */
  flag *own[4];           /* its other flags, until a null */
} array_flags;

/* The end of a usage text. */
#define ARRAY_USAGE                                                                          \
  "  --ranks N            1 to 128 ranks of the sample's own data (default 8)\n"             \
  "  --count N            elements on each of them (default 4099)\n"                         \
  "  --multicast M        auto (default), on or off\n"                                       \
  "  --lanes N            16-byte packs in flight on each rank, rounded up to whole tiles\n" \
  "                       (default: as planned)\n"                                           \
  "  --help               print this\n"                                                      \
  "\n"                                                                                       \
  "Exit status: 0 done, 1 failed, 2 bad flags or input.\n"

/* Reads the flags and checks each on its own, or logs the error. */
bool array_options_parse(int argc, char **argv, const array_flags *flags, array_options *options);

#ifdef __cplusplus
}
#endif

#endif
