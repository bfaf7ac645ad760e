/* What the library's files share: a group, and the kernels of each type. */
#ifndef PYTHON_SLUICE_CSRC_GROUP_H
#define PYTHON_SLUICE_CSRC_GROUP_H

#include <sluice/moe_host.h>

#include "ops.h"

enum { TYPES = 3, SCAN = SLUICE_OPS, KERNELS, ROUND_THREADS = 128, MOE_THREADS = 256 };

/* By sluice_op, and then SCAN. The second is for two-shot, or for the merge that scatters. A
 * kernel takes an sl_channel or an sl_moe, the sluice_call, and for the router group->clean. */
typedef const void *kernel_table[KERNELS][2];

#ifdef __cplusplus
extern "C" {
#endif
extern const kernel_table kernels_SL_F32, kernels_SL_F16, kernels_SL_BF16;
#ifdef __cplusplus
}
#endif

static inline const void *kernel_of(int type, int op, int second) {
  return (type == SL_F32   ? kernels_SL_F32
          : type == SL_F16 ? kernels_SL_F16
                           : kernels_SL_BF16)[op][second];
}

struct sluice_group {
  sl_owner owner;
  sl_moe moe;
  sl_config config;
  int device;
  sl_ranks *clean;

  int fault_is_known; /* to the caller, so closing does not report it */
  int has_run[2];
  cudaStream_t latest[2]; /* of the latest call that was launched, and that was captured */
  cudaEvent_t handover;

  cudaStream_t stream; /* for host arrays */
  char *staging;
  size_t staging_bytes;
};

#endif
