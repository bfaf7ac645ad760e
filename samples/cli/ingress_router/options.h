/* The ingress router's command line. */
#ifndef SAMPLES_CLI_INGRESS_ROUTER_OPTIONS_H
#define SAMPLES_CLI_INGRESS_ROUTER_OPTIONS_H

#include "samples/cli/lib/array_options.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  array_options array;
  sl_policy policy;
  bool mean;
  bool json;
  size_t nodes;
} router_options;

extern const char router_usage[];

/* Reads the flags and checks each on its own, or logs the error. */
bool router_options_parse(int argc, char **argv, router_options *options);

#ifdef __cplusplus
}
#endif

#endif
