// Kernels that copy a table to shared or local memory, and pass it to a call. All are on f32.
#ifndef TESTS_PACK_KERNELS_TABLES_H
#define TESTS_PACK_KERNELS_TABLES_H

#include <sluice/host.h>

#include <cstdint>

#include "tests/support/kernel.h"

constexpr int kTableFloats = 24;

enum class Space : std::uint8_t { kGlobal, kShared, kLocal };

struct TableArgs {
  sl_channel channel;
  sl_window window;
  Space space;
  const float *table;
  float step = 0;  // each thread adds this, times its index, to the entries of a local table
  const float *in = nullptr;
  float *out = nullptr;
  sl_u32 count = 0;
  sl_form form = SL_FORM_ROUNDS;
  void *codes = nullptr;
};

// The table has the weights. The first three give a thread to each pack.
extern const Kernel<TableArgs> kReceiveSum, kRouteRounds, kPeerSum, kReduceTiles, kRouteTiles;

// The table has the gain of a row of count values, and last the calibrated scale.
extern const Kernel<TableArgs> kNorm;

#endif
