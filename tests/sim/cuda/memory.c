/* The CUDA runtime: allocation, copies and fills. Each blocks the host no longer than CUDA
 * promises. */
#include <string.h>

#include "tests/sim/cuda/api.h"
#include "tests/sim/memory/memory.h"
#include "tests/sim/memory/store_buffer.h"
#include "tests/sim/nccl/api.h"

typedef struct {
  Work work;
  const char *call;
  uint64_t to, from; /* a fill has no source */
  size_t bytes;
  int fill;
  char staged[]; /* pageable memory is read during the call */
} Copy;

EXPORT cudaError_t cudaMalloc(void **devPtr, size_t size) {
  ENTER_CUDA;
  nccl_check_allocation(__func__);
  uint64_t address = size == 0 ? 0 : memory_allocate(current_gpu, size, "cudaMalloc");
  if (size != 0 && address == 0) return cuda_fail(cudaErrorMemoryAllocation);
  *devPtr = (void *)(uintptr_t)address;
  return cudaSuccess;
}

EXPORT cudaError_t cudaFree(void *devPtr) {
  ENTER_CUDA;
  if (devPtr == NULL) return cudaSuccess;
  Home home;
  int gpu = current_gpu;
  memory_identify((uintptr_t)devPtr, 0, &home, &gpu);
  host_wait(gpu_is_idle, &gpu, __func__);
  store_buffer_land_all();
  if (!memory_free((uintptr_t)devPtr, "cudaMalloc")) {
    stop("cudaFree of %p, which is no live result of cudaMalloc", devPtr);
  }
  return cudaSuccess;
}

EXPORT cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
  ENTER_CUDA;
  *free = GPU_BYTES - memory_used(current_gpu);
  *total = GPU_BYTES;
  return cudaSuccess;
}

EXPORT cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned flags) {
  (void)flags; /* with unified addressing all pinned memory is mapped and portable */
  ENTER_CUDA;
  nccl_check_allocation(__func__);
  *pHost = memory_allocate_host(size);
  return cudaSuccess;
}

EXPORT cudaError_t cudaMallocHost(void **ptr, size_t size) { return cudaHostAlloc(ptr, size, 0); }

EXPORT cudaError_t cudaHostGetDevicePointer(void **pDevice, void *pHost, unsigned flags) {
  ENTER_CUDA;
  if (flags != 0 || !memory_is_pinned(pHost)) return cuda_fail(cudaErrorInvalidValue);
  *pDevice = pHost;
  return cudaSuccess;
}

EXPORT cudaError_t cudaFreeHost(void *ptr) {
  ENTER_CUDA;
  if (ptr == NULL) return cudaSuccess;
  int gpu = current_gpu;
  host_wait(gpu_is_idle, &gpu, __func__);
  store_buffer_land_all();
  if (!memory_free_host(ptr)) stop("cudaFreeHost of %p, which is not pinned memory", ptr);
  return cudaSuccess;
}

static bool advance_copy(Work *work) {
  const Copy *copy = (Copy *)work;
  if (!assumes(KERNEL_END_LANDS_STORES)) store_buffer_land_all(); /* only kernels may miss them */
  char *to = memory_for_host(copy->to, copy->bytes, copy->call);
  if (copy->from == 0) {
    memset(to, copy->fill, copy->bytes);
  } else {
    memmove(to, memory_for_host(copy->from, copy->bytes, copy->call), copy->bytes);
  }
  return true;
}

static bool is_pageable(const void *pointer) {
  return !is_device_address((uintptr_t)pointer) && !memory_is_pinned(pointer);
}

static cudaError_t submit_copy(const char *call, void *to, const void *from, size_t bytes,
                               enum cudaMemcpyKind kind, Stream *stream, bool blocks) {
  if (bytes == 0) return cudaSuccess;
  if (to == NULL || from == NULL) return cuda_fail(cudaErrorInvalidValue);
  bool to_device = is_device_address((uintptr_t)to),
       from_device = is_device_address((uintptr_t)from);
  if (kind != cudaMemcpyDefault && (int)kind != 2 * from_device + to_device) {
    stop("%s: the pointers do not match the direction of the copy", call);
  }

  bool stages = is_pageable(from) && stream->capture == NULL;
  Copy *copy = work_create(advance_copy, sizeof *copy + (stages ? bytes : 0));
  *copy = (Copy){copy->work, call, (uintptr_t)to, (uintptr_t)from, bytes, 0};
  if (stages) copy->from = (uintptr_t)memcpy(copy->staged, from, bytes);
  if (blocks && stages) wait_for_stream(stream, call);
  stream_submit(stream, &copy->work);

  /* Even cudaMemcpy returns before data has reached the device, unless its source is pinned. */
  bool waits = is_pageable(to) || (blocks && (!to_device || memory_is_pinned(from)));
  return waits && stream->capture == NULL ? wait_for_stream(stream, call) : cudaSuccess;
}

EXPORT cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind) {
  ENTER_CUDA;
  return submit_copy(__func__, dst, src, count, kind, stream_of(NULL, current_gpu), true);
}

EXPORT cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count,
                                   enum cudaMemcpyKind kind, cudaStream_t stream) {
  ENTER_CUDA;
  return submit_copy(__func__, dst, src, count, kind, stream_of(stream, current_gpu), false);
}

EXPORT cudaError_t cudaMemcpyPeerAsync(void *dst, int dstDevice, const void *src, int srcDevice,
                                       size_t count, cudaStream_t stream) {
  if (!gpu_exists(dstDevice) || !gpu_exists(srcDevice)) return cuda_fail(cudaErrorInvalidDevice);
  return cudaMemcpyAsync(dst, src, count, cudaMemcpyDeviceToDevice, stream);
}

EXPORT cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
  ENTER_CUDA;
  if (count == 0) return cudaSuccess;
  if (is_pageable(devPtr)) return cuda_fail(cudaErrorInvalidValue);
  Copy *fill = work_create(advance_copy, sizeof *fill);
  *fill = (Copy){fill->work, "cudaMemset", (uintptr_t)devPtr, 0, count, value};
  stream_submit(stream_of(stream, current_gpu), &fill->work);
  return cudaSuccess;
}

EXPORT cudaError_t cudaMemset(void *devPtr, int value, size_t count) {
  return cudaMemsetAsync(devPtr, value, count, NULL);
}
