// Launching a test's kernels.
#ifndef TESTS_SUPPORT_LAUNCH_H
#define TESTS_SUPPORT_LAUNCH_H

#include <memory>
#include <vector>

#include "tests/support/device_array.h"
#include "tests/support/kernel.h"

struct Shape {
  dim3 blocks;
  dim3 threads;
};

// An early kernel may start once the one before it has triggered (PDL).
template <class Args>
void Launch(Kernel<Args> kernel, Shape shape, Args args, cudaStream_t stream = nullptr,
            bool early = false) {
  cudaLaunchAttribute pdl = {};
  pdl.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  pdl.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {shape.blocks, shape.threads, 0, stream, &pdl, early ? 1U : 0U};
  void *parameter = &args;
  Must(cudaLaunchKernelExC(&config, reinterpret_cast<const void *>(kernel), &parameter));
}

using Stream = std::shared_ptr<CUstream_st>;

// A non-blocking stream on the current device.
inline Stream MakeStream() {
  cudaStream_t stream = nullptr;
  Must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, cudaStreamDestroy};
}

// Makes device 0 current, or skips the test.
inline void UseFirstGpu() {
  int gpus = 0;
  if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) Skip("needs a GPU");
  Must(cudaSetDevice(0));
}

// Skips the test unless kernels can start early.
inline void NeedPdl() {
  UseFirstGpu();
  int major = 0;
  Must(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
  if (major < 9) Skip("needs sm_90");
}

// Runs a kernel that works on each case in place, on the current device, and returns the cases.
template <class Case>
std::vector<Case> Evaluate(Kernel<Cases<Case>> kernel, const std::vector<Case> &cases) {
  constexpr unsigned kThreads = 64;
  DeviceArray<Case> array(cases);
  auto count = static_cast<unsigned>(cases.size());
  Launch(kernel, {(count + kThreads - 1) / kThreads, kThreads}, {array.get(), count});
  Must(cudaDeviceSynchronize());
  return array.Read();
}

#endif
