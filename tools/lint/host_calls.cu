// Gives clang-tidy's analyzer the kit's host calls, with arguments of which it knows nothing.
// It starts only from the functions of the file that it is run on.
#include <sluice/host.h>
#include <sluice/moe_host.h>
#include <sluice/moe_nccl.h>
#include <sluice/nccl.h>
#include <sluice/net_nccl.h>

template <auto kFunction>
struct Call;

template <typename Result, typename... Parameters, Result (*kFunction)(Parameters...)>
struct Call<kFunction> {
  static Result With(Parameters... arguments) { return kFunction(arguments...); }
};

template struct Call<sl_abort>;
template struct Call<sl_channel_bytes>;
template struct Call<sl_check>;
template struct Call<sl_check_reduction>;
template struct Call<sl_choose>;
template struct Call<sl_destroy>;
template struct Call<sl_destroy_orphan>;
template struct Call<sl_grid>;
template struct Call<sl_loopback_create>;
template struct Call<sl_make_plan>;
template struct Call<sl_moe_bytes>;
template struct Call<sl_moe_loopback_create>;
template struct Call<sl_moe_nccl_create>;
template struct Call<sl_moe_nccl_create_all>;
template struct Call<sl_nccl_create>;
template struct Call<sl_nccl_create_all>;
template struct Call<sl_nccl_window>;
template struct Call<sl_net_nccl_create>;
template struct Call<sl_net_nccl_create_all>;
template struct Call<sl_read_waits>;
template struct Call<sl_reset>;
