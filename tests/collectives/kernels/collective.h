// Kernels that make one call of a whole-buffer collective.
#ifndef TESTS_COLLECTIVES_KERNELS_COLLECTIVE_H
#define TESTS_COLLECTIVES_KERNELS_COLLECTIVE_H

#include <sluice/filter.h>

#include <cstdint>
#include <vector>

#include "tests/support/kernel.h"

enum class Kind : std::uint8_t {
  kAllReduce,
  kReduce,
  kReduceScatter,
  kAllReduceInHalves,
  kAllGather,
  kBroadcast,
  kAllToAll,
  kAllToAllV,
  kAllToAllInHalves,
  kSendReceive
};

struct Collective {
  sl_channel channel;
  sl_filter filter;
  sl_op op;
  sl_algorithm algorithm;
  sl_wire wire;
  const void *in;
  void *out;
  sl_u64 count;
  int root, to, from;
  const sl_u64 *tables;  // counts sent, their offsets, counts received, their offsets
  bool sends, receives;  // which halves
  sl_status *fault;      // written by each thread whose call does not return SL_OK
};

// Kind and type are compile-time constants, and the rest is read at run time. Each takes seconds to
// compile, so there are few: on rounds a reduction of each type, and on tiles the all-reduce
// sample's tests cover the rest.
struct Instance {
  Kind kind;
  sl_type type;
  bool tiled;
  Kernel<Collective> kernel;
};

const std::vector<Instance> &Instances();

#endif
