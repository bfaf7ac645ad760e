// One kernel that runs any steps of an MoE layer, in any type, and can make a user's mistakes.
#ifndef TESTS_MOE_KERNELS_LAYER_H
#define TESTS_MOE_KERNELS_LAYER_H

#include <sluice/moe_types.h>

#include <cstdint>

#include "tests/support/kernel.h"

// A launch runs the steps that it is given, in this order.
constexpr unsigned kSend = 1;  // begins the call
constexpr unsigned kReceive = 2;
constexpr unsigned kReturn = 4;
constexpr unsigned kCombine = 8;
constexpr unsigned kEnd = 16;
constexpr unsigned kBeginNext = 32;

enum class Slip : std::uint8_t {
  kNone,
  kSendsATokenTooFar,
  kSendsAPackTooFar,
  kSendsTheOtherFormat,
  kSendsTwice,
  kOmitsASend,
  kOmitsALastSend,  // of the first token's last pack, which may take no header along
  kReturnsForAnotherTicket,
  kReturnsAPackTooFar,
  kReturnsTwice,
  kOmitsAReturn,
  kCombinesATokenTooFar,
  kCombinesAPackTooFar,
  kCombinesAnotherType,
  kCombinesTwice,
  kOmitsACombine,
  kOmitsTheRelay,
  kWaitsForNoEmptyReply,  // which is the acknowledgement
};

struct Layer {
  sl_moe moe;
  unsigned steps;
  const sl_u32 *tokens;
  const char *in;       // [token][hidden] of the type, or of e4m3
  const float *scales;  // [token][group], with fp8
  const int *ids;       // [token][choice]
  const float *weights;
  char *out;
  sl_status *status;  // [token][pack]: the thread's, once it has combined that pack
  bool dependent;     // lets the next kernel start at once, and waits for the one before

  // It concerns the first pack of the first token, or of the first entry.
  Slip mistake;
  sl_ticket other_ticket;

  // To save time, this many first tokens, which go nowhere, get a header and nothing else.
  sl_u32 idle_tokens;
};

Kernel<Layer> LayerKernel();

#endif
