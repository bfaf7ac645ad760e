#include "tests/fuse/kernels/contract.h"
#include "tests/support/device.cuh"

namespace {

SL_DEVICE sl_pack Word(float value) { return {{__float_as_uint(value), 0, 0, 0}}; }

SL_DEVICE sl_pack Make(const ContractCase &c, sl_scratch *scratch) {
  sl_type type = c.type;
  auto op = static_cast<sl_op>(c.setting);
  sl_window window = {reinterpret_cast<char *>(c.memory), 0, nullptr, 0, 1};
  sl_mask all = sl_mask_if(true);
  sl_acc a = sl_widen(c.a, type);
  switch (c.callee) {
    case Callee::kAddResidual:
      return sl_add_residual(a, c.b, type);
    case Callee::kAddSquares:
      return Word(sl_add_squares(0, c.a, type));
    case Callee::kRowSquares:
      return Word(sl_row_squares(c.memory, 1, type, scratch));
    case Callee::kNormalize:
      return sl_narrow(sl_normalize(c.a, c.b, type, 1), type);
    case Callee::kPeak:
      return Word(sl_peak(a, type));
    case Callee::kLoadCodes:
      return {{sl_e4m3_load(c.memory, 0, 1, type).word[0], 0, 0, 0}};
    case Callee::kStoreCodes:
      sl_e4m3_store(c.memory, 0, 1, type, {{0, 0}});
      break;
    case Callee::kQuantizeRow:
      sl_e4m3_quantize_row(c.memory, c.memory + 1, reinterpret_cast<float *>(c.memory + 2), 1, type,
                           static_cast<sl_scaling>(c.setting), scratch);
      break;
    case Callee::kWarpSum:
      return Word(sl_warp_sum(a.value[0], c.setting));
    case Callee::kWarpMax:
      return Word(sl_warp_max(a.value[0], c.setting));
    case Callee::kIdentity:
      return sl_narrow(sl_identity(SL_F32, op), SL_F32);
    case Callee::kMaskReduce:
      return sl_narrow(sl_mask_reduce(a, c.b, SL_F32, op, all, 1), SL_F32);
    case Callee::kStore:
      sl_store(c.memory, 0, 1, type, c.a);
      break;
    case Callee::kPeerLoad:
      return sl_peer_load(window, 0, 0, type, all);
    case Callee::kPeerStore:
      sl_peer_store(window, 0, 0, c.a, type, all);
      break;
    case Callee::kPeerAdd:
      sl_peer_add(window, 0, 0, c.a, type, all);
      break;
    case Callee::kPeerSum:
      return Word(sl_peer_sum(window, sl_ranks_first(1), 0, type, all, nullptr).value[0]);
    case Callee::kMulticastSum:
      return sl_multicast_sum(window, 0, type, all);
    case Callee::kLoad:
      return sl_load(c.memory, 0, 4, type);
    case Callee::kWiden:
      return sl_narrow(a, SL_F32);
    case Callee::kMaskFma:
      return sl_narrow(sl_mask_fma(sl_acc_zero(), c.a, type, all, 1), SL_F32);
    case Callee::kNarrow:
      return sl_narrow(sl_acc_zero(), type);
    case Callee::kQuantize:
      return {{sl_quantize(a, type, static_cast<sl_format>(c.setting), 1).scale, 0, 0, 0}};
    case Callee::kDequantize:
      return Word(sl_dequantize({{0, 0}, 0}, type, static_cast<sl_format>(c.setting), 1).value[0]);
  }
  return sl_pack_zero();
}

__global__ void RunContract(Cases<ContractCase> cases) {
  __shared__ sl_scratch scratch;
  cases.all->result = Make(*cases.all, &scratch);
}

}  // namespace

Kernel<Cases<ContractCase>> ContractKernel() { return RunContract; }
