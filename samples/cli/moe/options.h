/* The MoE sample's command line. */
#ifndef SAMPLES_CLI_MOE_OPTIONS_H
#define SAMPLES_CLI_MOE_OPTIONS_H

#include <sluice/moe_types.h>
#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  bool help, json, fp8;
  const char *in, *out; /* or null */
  bool has_type;
  sl_type type;
  sl_moe_layout layout;
  sl_moe_returns returns;
  bool has_experts;
  size_t experts, nodes;
  size_t ranks, tokens, hidden, top_k, steps; /* of the sample's own data */
} moe_options;

extern const char moe_usage[];

/* Logs a failure. */
bool moe_options_parse(int argc, char **argv, moe_options *options);

#ifdef __cplusplus
}
#endif

#endif
