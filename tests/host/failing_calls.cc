#include "tests/host/failing_calls.h"

#include <cuda_runtime_api.h>
#include <nccl.h>
#include <nccl_device.h>
#include <pthread.h>
#include <semaphore.h>

#include <atomic>
#include <cerrno>
#include <ctime>

namespace {

std::atomic<int> calls_left{-1}, resources;
std::atomic<const char *> failed;
std::atomic<bool> hurried, required_strong, required_va;
std::atomic<ncclResult_t> refusal{ncclSuccess};
thread_local bool spared, lost;

bool Fails(const char *call) {
  if (lost) return std::string(call).rfind("cuda", 0) == 0;
  if (spared || calls_left < 0 || calls_left.fetch_sub(1) != 0) return false;
  failed = call;
  hurried = StrandsPeers(call);
  return true;
}

cudaError_t Counted(cudaError_t result, int change) {
  if (result == cudaSuccess) resources += change;
  return result;
}

}  // namespace

void FailCallAfter(int calls) { calls_left = calls; }
void SpareThisThread() { spared = true; }
void LoseContext() { hurried = lost = true; }
int HostResources() { return resources; }
void RefuseDeviceComms(ncclResult_t result) { refusal = result; }

std::string RequiredSignals() {
  return std::string(required_strong ? "strong" : "") + (required_va ? "VA" : "");
}

std::string StopFailing() {
  calls_left = -1;
  hurried = false;
  const char *call = failed.exchange(nullptr);
  return call == nullptr ? "" : call;
}

bool StrandsPeers(const std::string &call) {
  return call == "ncclAllGather" || call == "ncclDevCommCreate" || call == "ncclCommWindowRegister";
}

// BUILD.bazel lists the same names for the linker.
// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses)
#define WRAP(Result, name, parameters)        \
  extern "C" Result __real_##name parameters; \
  extern "C" Result __wrap_##name parameters

#define FAILS(error, name, parameters, arguments) \
  WRAP(decltype(error), name, parameters) { return Fails(#name) ? error : __real_##name arguments; }

FAILS(cudaErrorMemoryAllocation, cudaMalloc, (void **at, size_t bytes), (at, bytes))
FAILS(cudaErrorUnknown, cudaGetDevice, (int *device), (device))
FAILS(cudaErrorUnknown, cudaSetDevice, (int device), (device))
FAILS(cudaErrorUnknown, cudaStreamSynchronize, (cudaStream_t stream), (stream))
FAILS(cudaErrorUnknown, cudaDeviceGetAttribute, (int *to, cudaDeviceAttr which, int device),
      (to, which, device))
FAILS(cudaErrorUnknown, cudaFuncGetAttributes, (cudaFuncAttributes * to, const void *kernel),
      (to, kernel))
FAILS(cudaErrorUnknown, cudaHostGetDevicePointer, (void **to, void *host, unsigned flags),
      (to, host, flags))
FAILS(cudaErrorUnknown, cudaMemsetAsync, (void *to, int value, size_t bytes, cudaStream_t stream),
      (to, value, bytes, stream))
FAILS(cudaErrorUnknown, cudaMemcpyAsync,
      (void *to, const void *from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream),
      (to, from, bytes, kind, stream))
FAILS(cudaErrorUnknown, cudaLaunchKernel,
      (const void *kernel, dim3 grid, dim3 block, void **args, size_t shared, cudaStream_t stream),
      (kernel, grid, block, args, shared, stream))
FAILS(ncclUnhandledCudaError, ncclMemAlloc, (void **at, size_t bytes), (at, bytes))
FAILS(ncclUnhandledCudaError, ncclCommWindowRegister,
      (ncclComm_t comm, void *at, size_t bytes, ncclWindow_t *window, int flags),
      (comm, at, bytes, window, flags))
FAILS(ncclSystemError, ncclAllGather,
      (const void *from, void *to, size_t count, ncclDataType_t type, ncclComm_t comm,
       cudaStream_t stream),
      (from, to, count, type, comm, stream))
FAILS(EAGAIN, pthread_create,
      (pthread_t * thread, const pthread_attr_t *how, void *(*body)(void *), void *argument),
      (thread, how, body, argument))

WRAP(ncclResult_t, ncclDevCommCreate,
     (ncclComm_t comm, const ncclDevCommRequirements *needs, ncclDevComm *made)) {
#if NCCL_VERSION_CODE >= 23005
  required_strong = needs->ginStrongSignalsRequired;
  required_va = needs->ginVaSignalsRequired;
#endif
  if (refusal != ncclSuccess) return refusal;
  if (Fails("ncclDevCommCreate")) return ncclUnhandledCudaError;
  return __real_ncclDevCommCreate(comm, needs, made);
}

WRAP(void *, calloc, (size_t count, size_t bytes)) {
  return Fails("calloc") ? nullptr : __real_calloc(count, bytes);
}

WRAP(cudaError_t, cudaHostAlloc, (void **at, size_t bytes, unsigned flags)) {
  if (Fails("cudaHostAlloc")) return cudaErrorMemoryAllocation;
  return Counted(__real_cudaHostAlloc(at, bytes, flags), 1);
}

WRAP(cudaError_t, cudaFreeHost, (void *at)) {
  return Counted(__real_cudaFreeHost(at), at == nullptr ? 0 : -1);
}

WRAP(cudaError_t, cudaStreamCreateWithFlags, (cudaStream_t * stream, unsigned flags)) {
  if (Fails("cudaStreamCreateWithFlags")) return cudaErrorMemoryAllocation;
  return Counted(__real_cudaStreamCreateWithFlags(stream, flags), 1);
}

WRAP(cudaError_t, cudaStreamDestroy, (cudaStream_t stream)) {
  return Counted(__real_cudaStreamDestroy(stream), -1);
}

WRAP(int, sem_timedwait, (sem_t * semaphore, const timespec *until)) {
  constexpr long kSecond = 1000000000;
  for (timespec now = {}; now.tv_sec <= until->tv_sec;) {
    bool last = hurried;
    clock_gettime(CLOCK_REALTIME, &now);
    long end = now.tv_nsec + (last ? 50000 : 5000000);
    timespec soon = {now.tv_sec + (end / kSecond), end % kSecond};
    if (__real_sem_timedwait(semaphore, &soon) == 0) return 0;
    if (last) break;
  }
  return -1;
}
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)
