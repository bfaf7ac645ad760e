#include "tests/support/device.cuh"
#include "tests/window/kernels/window.h"

namespace {

template <sl_type kType>
__global__ void Window(Cases<WindowCase> cases) {
  if (ThreadIndex() >= cases.count) return;
  WindowCase &c = cases.all[ThreadIndex()];
  sl_mask keep = MaskOf(c.keep);
  switch (c.access) {
    case Access::kLoad:
      c.pack = sl_peer_load(c.window, c.peer, c.index, kType, keep);
      break;
    case Access::kStore:
      sl_peer_store(c.window, c.peer, c.index, c.pack, kType, keep);
      break;
    case Access::kAdd:
      sl_peer_add(c.window, c.peer, c.index, c.pack, kType, keep);
      break;
    case Access::kSum:
      c.pack = sl_narrow(sl_peer_sum(c.window, c.sources, c.index, kType, keep, c.weights), kType);
      break;
    case Access::kMulticastStore:
      sl_multicast_store(c.window, c.index, c.pack, c.keep != 0);
      break;
    case Access::kMulticastSum:
      c.pack = sl_multicast_sum(c.window, c.index, kType, keep);
      break;
  }
}

}  // namespace

Kernel<Cases<WindowCase>> WindowKernel(sl_type type) { return KERNEL_FOR(type, Window); }
