/* For samples that cannot go on after a failure: each of these logs the error and exits. */
#ifndef SAMPLES_CLI_LIB_REQUIRE_H
#define SAMPLES_CLI_LIB_REQUIRE_H

#include <sluice/host.h>
#include <stdlib.h>

#include "samples/cli/lib/log_error.h"

static inline void require(bool ok, const char *cause) {
  if (ok) return;
  log_error("%s", cause);
  exit(STATUS_FAILED);
}

static inline void check_cuda(cudaError_t result) {
  require(result == cudaSuccess, cudaGetErrorString(result));
}

static inline void check_sluice(sl_status status) { require(status == SL_OK, sl_last_error()); }

#endif
