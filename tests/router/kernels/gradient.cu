#include "tests/router/kernels/gradient.h"
#include "tests/support/device.cuh"

namespace {

__global__ void RouteGradient(Gradient args) {
  __builtin_assume(args.channel.wire <= SL_LL);
  sl_route_gradient(args.channel, args.router, args.in, args.data, args.data, args.count, SL_F16,
                    args.algorithm, args.channel.wire);
}

}  // namespace

Kernel<Gradient> GradientKernel() { return RouteGradient; }
