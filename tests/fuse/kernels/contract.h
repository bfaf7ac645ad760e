// One thread that makes a call with no status, with its type and settings given at run time.
#ifndef TESTS_FUSE_KERNELS_CONTRACT_H
#define TESTS_FUSE_KERNELS_CONTRACT_H

#include <sluice/types.h>

#include <cstdint>

#include "tests/support/kernel.h"

// traps_test.py has these numbers.
enum class Callee : std::uint8_t {
  kAddResidual,
  kAddSquares,
  kRowSquares,
  kNormalize,
  kPeak,
  kLoadCodes,
  kStoreCodes,
  kQuantizeRow,  // setting is the scaling
  kWarpSum,      // setting is the width
  kWarpMax,
  kIdentity,  // setting is the operation
  kMaskReduce,
  kStore,
  kPeerLoad,
  kPeerStore,
  kPeerAdd,
  kPeerSum,
  kMulticastSum,
  kLoad,
  kWiden,
  kMaskFma,
  kNarrow,
  kQuantize,  // setting is the format
  kDequantize,
};

struct ContractCase {
  Callee callee;
  sl_type type;
  int setting = 0;
  sl_pack a = {}, b = {};
  sl_pack *memory = nullptr;  // three packs: the only ones that the call is given

  sl_pack result = {};
};
Kernel<Cases<ContractCase>> ContractKernel();

#endif
