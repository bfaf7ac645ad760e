/* Choosing an algorithm and a grid. Include host.h. */
#ifndef SL_HOST_GRID_H
#define SL_HOST_GRID_H

#include "owner.h"

/* What suits a message. */
typedef struct sl_choice {
  sl_algorithm algorithm;
  sl_bool prefer_nccl; /* the algorithm works at any size, but NCCL's own should be faster here */
} sl_choice;

/* The algorithm for an all-reduce, reduce or broadcast of `bytes` bytes on each rank.
 * It rests only on what the ranks agreed at creation, so they all choose alike. It never picks one
 * that is not reproducible, except SL_ATOMIC on the channel that was made for it. */
SL_IMPL_HOST sl_choice sl_choose(const sl_owner *owner, sl_u64 bytes) {
  sl_choice choice = {bytes < owner->impl.one_shot_bytes ? SL_ONE_SHOT : SL_TWO_SHOT,
                      bytes > owner->impl.two_shot_bytes};
  if (owner->channel.wire == SL_COUNTED) choice.algorithm = SL_ATOMIC;
  return choice;
}

/* The blocks of `threads` threads to launch over `packs` packs on the current device: enough for a
 * thread each, but no more than are resident together, and at least 1.
 * sharers is how many such kernels wait on the device at once: 1, or the ranks in loopback.
 * It also loads the kernel, which CUDA cannot do behind one that is already waiting. */
SL_IMPL_HOST sl_status sl_grid(const void *kernel, int threads, size_t shared_bytes, sl_u64 packs,
                               int sharers, unsigned *blocks) {
  if (kernel == NULL || blocks == NULL || threads < 1 || sharers < 1) {
    return sl_impl_fail(SL_INVALID,
                        "sl_grid needs a kernel, a result, and threads and sharers > 0");
  }
  int device = 0, processors = 0, each = 0;
  struct cudaFuncAttributes attributes;
  sl_status status = sl_impl_cuda(cudaGetDevice(&device), "find the current device");
  SL_IMPL_STEP(status, sl_impl_cuda(cudaFuncGetAttributes(&attributes, kernel), "load the kernel"));
  SL_IMPL_STEP(status, sl_impl_cuda(cudaDeviceGetAttribute(&processors,
                                                           cudaDevAttrMultiProcessorCount, device),
                                    "count the multiprocessors"));
  SL_IMPL_STEP(status, sl_impl_cuda(cudaOccupancyMaxActiveBlocksPerMultiprocessor(
                                        &each, kernel, threads, shared_bytes),
                                    "compute the kernel's occupancy"));
  if (status != SL_OK) return status;

  if (threads > attributes.maxThreadsPerBlock) {
    return sl_impl_fail(SL_UNSUPPORTED,
                        "the kernel takes blocks of at most %d threads, not %d: use smaller "
                        "blocks, or give it __launch_bounds__(%d)",
                        attributes.maxThreadsPerBlock, threads, threads);
  }
  sl_u64 resident = (sl_u64)processors * (sl_u64)each / (sl_u64)sharers;
  if (resident == 0) {
    return sl_impl_fail(SL_UNSUPPORTED,
                        "%d blocks of %d threads cannot be resident together: use smaller blocks",
                        sharers, threads);
  }
  sl_u64 wanted = packs == 0 ? 1 : (packs - 1) / (sl_u64)threads + 1;
  *blocks = (unsigned)(wanted < resident ? wanted : resident);
  return SL_OK;
}

#endif
