// Every kind of access to a window, by all ranks to the same packs at once.
#include "tests/ordering/kernels/driver.cuh"

// Rank 0's copy of a type's first pack gets 1 added to each element, and then to its first. Every
// copy of the second gets 1 stored in the first element, while the switch sums it.
template <sl_type type>
SL_DEVICE void Contend(const DriverArgs &args) {
  sl_u64 added = 2 * type, stored = added + 1;
  sl_pack ones = args.in[type];
  sl_peer_add(args.window, 0, added, ones, type, sl_mask_if(true));
  sl_peer_add(args.window, 0, added, ones, type, MaskOf(1));
  for (int peer = 0; peer < kRanks; peer++)
    sl_peer_store(args.window, peer, stored, ones, type, MaskOf(1));
  args.out[type] = sl_multicast_sum(args.window, stored, type, sl_mask_if(true));
}

DRIVER(DriverArgs args) {
  Contend<SL_F32>(args);
  Contend<SL_F16>(args);
  Contend<SL_BF16>(args);
  Contend<SL_F64>(args);
  Contend<SL_U32>(args);
  Contend<SL_U64>(args);

  // On sm_90 sl_peer_add has no use for this form. It goes to rank 0's copy of a spare pack.
  sl_ptx_red_relaxed_sys_if(1, args.window.base + (size_t{2} * SL_I32 * SL_PACK_BYTES), SL_BF16,
                            args.in[SL_BF16].word[0]);
}
