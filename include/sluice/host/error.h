/* The message that goes with a host call's status. C11 or C++.
 *
 *   if (sl_nccl_create(comm, &config, &owner) != SL_OK) puts(sl_last_error()); */
#ifndef SL_HOST_ERROR_H
#define SL_HOST_ERROR_H

#include <cuda_runtime_api.h>
#include <stdarg.h>
#include <stdio.h>

#include "../base/types.h"

#define SL_IMPL_HOST static inline __attribute__((unused))
#define SL_IMPL_MESSAGE_BYTES 1024

/* Weak, so that every translation unit of a program shares one per thread. */
#ifdef __cplusplus
extern "C" {
#endif
__attribute__((weak)) __thread char sl_impl_message[SL_IMPL_MESSAGE_BYTES];
#ifdef __cplusplus
}
#endif

/* The cause of this thread's latest failed call, and the remedy. */
SL_IMPL_HOST const char *sl_last_error(void) { return sl_impl_message; }

__attribute__((format(printf, 2, 3))) SL_IMPL_HOST sl_status sl_impl_fail(sl_status status,
                                                                          const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(sl_impl_message, sizeof sl_impl_message, format, arguments);
  va_end(arguments);
  return status;
}

/* The status of a CUDA call that was made in order to do `purpose`. */
SL_IMPL_HOST sl_status sl_impl_cuda(cudaError_t result, const char *purpose) {
  if (result == cudaSuccess) return SL_OK;
  (void)cudaGetLastError(); /* reported here, so the caller's next check must not find it */
  return sl_impl_fail(SL_CUDA_ERROR, "CUDA could not %s: %s", purpose, cudaGetErrorString(result));
}

/* Runs a step unless an earlier one has failed. */
#define SL_IMPL_STEP(status, step)            \
  do {                                        \
    if ((status) == SL_OK) (status) = (step); \
  } while (0)

#endif
