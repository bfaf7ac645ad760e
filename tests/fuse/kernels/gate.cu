#include "tests/fuse/kernels/gate.h"
#include "tests/support/device.cuh"

namespace {

__global__ void RunGate(Gating args) {
  __shared__ float staged[64];
  size_t row_bytes = static_cast<size_t>(args.gate.experts) * sl_type_bytes(args.type);
  const void *logits = static_cast<const char *>(args.logits) + ThreadIndex() / 32 * row_bytes;
  if (args.stages) {
    for (int e = static_cast<int>(threadIdx.x); e < args.gate.experts; e += 32) {
      staged[e] = static_cast<const float *>(logits)[e];
    }
    __syncthreads();
    logits = staged;
  }
  sl_pick pick = sl_top_k(args.gate, logits, args.type);
  args.picked[ThreadIndex()] = {pick.id, pick.weight, pick.status};
}

}  // namespace

Kernel<Gating> GateKernel() { return RunGate; }
