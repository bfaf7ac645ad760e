/* An sl_window for a symmetric window that the caller registered with NCCL. nccl.h includes this.
 *
 *   sl_window view;
 *   sl_nccl_window(&device_comm, window, 0, &view);
 *   kernel<<<blocks, threads>>>(view); */
#ifndef SL_NCCL_WINDOW_H
#define SL_NCCL_WINDOW_H

#include "../host/lifecycle.h"
#include "../net/nccl_api.h"

/* Asks NCCL's own accessors, which in 2.28 only a kernel can do. Nothing promises that peers are
 * evenly spaced, so it checks each, and answers with no ranks if they are not. */
static __global__ void sl_impl_resolve_kernel(ncclDevComm comm, ncclWindow_t window, size_t offset,
                                              sl_window *answer) {
  sl_window view = {(char *)ncclGetLsaPointer(window, offset, 0), 0, NULL, comm.lsaRank,
                    comm.lsaSize};
  for (int peer = 1; peer < comm.lsaSize; peer++) {
    sl_u64 distance = (sl_u64)ncclGetLsaPointer(window, offset, peer) - (sl_u64)view.base;
    if (peer == 1) view.stride = distance;
    if (distance != (sl_u64)peer * view.stride) view.ranks = 0;
  }
  if (comm.lsaMultimem.mcBasePtr != NULL) {
    view.multicast = (char *)ncclGetLsaMultimemPointer(window, offset, comm);
  }
  *answer = view;
}

/* 2.28 and later versions misread each other's structs, and no library knows newer headers. */
SL_IMPL_HOST sl_status sl_impl_check_nccl_version(void) {
  int library = 0, headers = NCCL_VERSION_CODE;
  (void)ncclGetVersion(&library);
  sl_bool too_old = library < SL_IMPL_OLDEST_NCCL;
  if (!too_old && (headers < 22900 ? library / 100 == headers / 100 : library >= headers)) {
    return SL_OK;
  }
  return sl_impl_fail(
      SL_MISMATCH, "built with NCCL %d.%d.%d but running with %d.%d.%d: %s", NCCL_MAJOR, NCCL_MINOR,
      NCCL_PATCH, library / 10000, library / 100 % 100, library % 100,
      too_old ? "Sluice needs NCCL 2.28.7 or later" : "rebuild, or load the library that matches");
}

/* scratch is device memory that holds an sl_window. */
SL_IMPL_HOST sl_status sl_impl_resolve(const ncclDevComm *comm, ncclWindow_t window, size_t offset,
                                       void *scratch, cudaStream_t stream, sl_window *view) {
  const char *purpose = "resolve the peers' addresses";
  void *arguments[] = {(void *)comm, (void *)&window, &offset, (void *)&scratch};
  sl_status status = sl_impl_cuda(cudaLaunchKernel((const void *)sl_impl_resolve_kernel, dim3(1),
                                                   dim3(1), arguments, 0, stream),
                                  purpose);
  SL_IMPL_STEP(status, sl_impl_cuda(cudaStreamSynchronize(stream), purpose));
  SL_IMPL_STEP(status, sl_impl_copy_now(view, scratch, 0, sizeof *view, purpose));
  if (status != SL_OK || view->ranks != 0) return status;
  return sl_impl_fail(SL_UNSUPPORTED, "NCCL did not space the window's peers evenly");
}

/* Describes a window, from offset bytes on, for window.h. Its ranks are those of the NVLink (LSA)
 * domain. The window was registered with NCCL_WIN_COLL_SYMMETRIC. The view has multicast if
 * device_comm, or any earlier one of its communicator, was created with lsaMultimem; set
 * view->multicast to null to do without. Local and blocking, on the communicator's device, which
 * must be current. On a non-blocking communicator, first poll ncclCommGetAsyncError after
 * registering and after ncclDevCommCreate, whatever they returned. The view needs no teardown and
 * lasts as long as the window and device_comm. */
SL_IMPL_HOST sl_status sl_nccl_window(const ncclDevComm *device_comm, ncclWindow_t window,
                                      size_t offset, sl_window *view) {
  if (device_comm == NULL || view == NULL) {
    return sl_impl_fail(SL_INVALID, "device_comm or view is null");
  }
  if (window == NULL) {
    return sl_impl_fail(SL_INVALID, "the window is null, as it is without symmetric memory");
  }
  if (offset % SL_PACK_BYTES != 0) {
    return sl_impl_fail(SL_INVALID, "offset %zu is not a multiple of %d", offset, SL_PACK_BYTES);
  }
  sl_status status = sl_impl_check_nccl_version();
  if (status != SL_OK) return status;
  if (device_comm->lsaSize < 1 || device_comm->lsaSize > SL_MAX_RANKS) {
    return sl_impl_fail(SL_INVALID, "a window has 1 to %d ranks, and device_comm has %d",
                        SL_MAX_RANKS, device_comm->lsaSize);
  }

  cudaStream_t stream = NULL;
  void *scratch = NULL;
  status = sl_impl_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  SL_IMPL_STEP(status, sl_impl_cuda(cudaMalloc(&scratch, sizeof *view), "allocate scratch memory"));
  SL_IMPL_STEP(status, sl_impl_resolve(device_comm, window, offset, scratch, stream, view));
  (void)cudaFree(scratch);
  if (stream != NULL) (void)cudaStreamDestroy(stream);
  return status;
}

#endif
