// The collectives on rounds, with no launch bounds and every size known only at run time.
#include <sluice/sluice.h>

#define KERNEL(name, call)                                                                    \
  extern "C" __global__ void name(sl_channel channel, [[maybe_unused]] sl_filter filter,      \
                                  [[maybe_unused]] sl_router router,                          \
                                  [[maybe_unused]] const void *in, void *out, sl_u64 count) { \
    call;                                                                                     \
  }

KERNEL(one_shot,
       sl_all_reduce(channel, filter, in, out, count, SL_BF16, SL_SUM, SL_ONE_SHOT, SL_SENTINEL))
KERNEL(one_shot_ll,
       sl_all_reduce(channel, sl_keep_all(), out, out, count, SL_BF16, SL_SUM, SL_ONE_SHOT, SL_LL))
KERNEL(two_shot_ll,
       sl_all_reduce(channel, sl_keep_all(), in, out, count, SL_I32, SL_SUM, SL_TWO_SHOT, SL_LL))
KERNEL(all_to_all, sl_all_to_all(channel, sl_keep_all(), in, out, count, SL_F32, SL_SENTINEL))
KERNEL(route, sl_route(channel, router, in, out, count, SL_F32, SL_ONE_SHOT, SL_SENTINEL))
