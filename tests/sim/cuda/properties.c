/* The CUDA runtime: what a device says of itself. The limits are an H100's, or for sm_80 an A100's.
 * What the simulator lacks, such as textures and managed memory, is 0. */
#include <stdio.h>

#include "tests/sim/cuda/api.h"
#include "tests/sim/memory/memory.h"

#define KIB 1024

static struct cudaDeviceProp properties_of(int gpu) {
  bool hopper = reported_arch(gpu) >= 90;
  struct cudaDeviceProp properties = {
      .name = "Simulated GPU",
      .major = (int)reported_arch(gpu) / 10,
      .multiProcessorCount = (int)options()->processors,
      .warpSize = WARP_SIZE,
      .maxThreadsPerBlock = MAX_BLOCK_THREADS,
      .maxThreadsDim = {MAX_BLOCK_THREADS, MAX_BLOCK_THREADS, 64},
      .maxGridSize = {INT32_MAX, 65535, 65535},
      .maxThreadsPerMultiProcessor = THREADS_PER_PROCESSOR,
      .maxBlocksPerMultiProcessor = BLOCKS_PER_PROCESSOR,
      .regsPerBlock = 64 * KIB,
      .regsPerMultiprocessor = 64 * KIB,
      .sharedMemPerBlock = SHARED_PER_BLOCK,
      .sharedMemPerBlockOptin = most_shared_per_block(gpu),
      .sharedMemPerMultiprocessor = most_shared_per_block(gpu) + KIB,
      .reservedSharedMemPerBlock = KIB,
      .totalGlobalMem = GPU_BYTES,
      .totalConstMem = 64 * (size_t)KIB,
      .memPitch = INT32_MAX,
      .memoryBusWidth = 5120,
      .l2CacheSize = (hopper ? 50 : 40) * KIB * KIB,
      .pciBusID = gpu,
      .asyncEngineCount = 3,
      .canMapHostMemory = 1,
      .concurrentKernels = 1,
      .unifiedAddressing = 1,
      .globalL1CacheSupported = 1,
      .localL1CacheSupported = 1,
      .computePreemptionSupported = 1,
      .clusterLaunch = hopper,
  };
  snprintf(properties.uuid.bytes, sizeof properties.uuid.bytes, "simulated %d", (uint8_t)gpu);
  return properties;
}

EXPORT cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
  ENTER_CUDA;
  if (!gpu_exists(device)) return cuda_fail(cudaErrorInvalidDevice);
  *prop = properties_of(device);
  return cudaSuccess;
}

// clang-format off
#define ATTRIBUTES(X)                                                                          \
  X(ComputeCapabilityMajor, p.major)              X(ComputeCapabilityMinor, p.minor)           \
  X(MultiProcessorCount, p.multiProcessorCount)   X(WarpSize, p.warpSize)                      \
  X(MaxThreadsPerBlock, p.maxThreadsPerBlock)                                                  \
  X(MaxBlockDimX, p.maxThreadsDim[0])             X(MaxGridDimX, p.maxGridSize[0])             \
  X(MaxBlockDimY, p.maxThreadsDim[1])             X(MaxGridDimY, p.maxGridSize[1])             \
  X(MaxBlockDimZ, p.maxThreadsDim[2])             X(MaxGridDimZ, p.maxGridSize[2])             \
  X(MaxThreadsPerMultiProcessor, p.maxThreadsPerMultiProcessor)                                \
  X(MaxBlocksPerMultiprocessor, p.maxBlocksPerMultiProcessor)                                  \
  X(MaxRegistersPerBlock, p.regsPerBlock)                                                      \
  X(MaxRegistersPerMultiprocessor, p.regsPerMultiprocessor)                                    \
  X(MaxSharedMemoryPerBlock, p.sharedMemPerBlock)                                              \
  X(MaxSharedMemoryPerBlockOptin, p.sharedMemPerBlockOptin)                                    \
  X(MaxSharedMemoryPerMultiprocessor, p.sharedMemPerMultiprocessor)                            \
  X(ReservedSharedMemoryPerBlock, p.reservedSharedMemPerBlock)                                 \
  X(TotalConstantMemory, p.totalConstMem)         X(MaxPitch, p.memPitch)                      \
  X(GlobalMemoryBusWidth, p.memoryBusWidth)       X(L2CacheSize, p.l2CacheSize)                \
  X(PciBusId, p.pciBusID)                         X(PciDeviceId, p.pciDeviceID)                \
  X(PciDomainId, p.pciDomainID)                   X(AsyncEngineCount, p.asyncEngineCount)      \
  X(CanMapHostMemory, p.canMapHostMemory)         X(ConcurrentKernels, p.concurrentKernels)    \
  X(UnifiedAddressing, p.unifiedAddressing)       X(ClusterLaunch, p.clusterLaunch)            \
  X(CooperativeLaunch, p.cooperativeLaunch)       X(ManagedMemory, p.managedMemory)            \
  X(MemoryPoolsSupported, p.memoryPoolsSupported) X(Integrated, p.integrated)                  \
  X(PageableMemoryAccess, p.pageableMemoryAccess) X(EccEnabled, p.ECCEnabled)                  \
  X(ComputeMode, cudaComputeModeDefault)          X(KernelExecTimeout, 0)                      \
  X(ClockRate, 1000000) /* kHz: %clock counts nanoseconds */
// clang-format on

EXPORT cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device) {
  ENTER_CUDA;
  if (!gpu_exists(device)) return cuda_fail(cudaErrorInvalidDevice);
  struct cudaDeviceProp p = properties_of(device);
  switch (attr) {
#define CASE(name, field)  \
  case cudaDevAttr##name:  \
    *value = (int)(field); \
    return cudaSuccess;
    ATTRIBUTES(CASE)
    default:
      stop("cudaDeviceGetAttribute: attribute %d is not simulated", (int)attr);
  }
}
