// Kernels that each have one of the flaws that sass_test.py looks for, to show that it sees them.
#include <sluice/sluice.h>

extern "C" __global__ void has_loop(const int *next, int *out) {
  int at = static_cast<int>(threadIdx.x);
  while (next[at] != 0) at = next[at];
  *out = at;
}

extern "C" __global__ void has_early_exit(const int *in, int *out) {
  if (in[threadIdx.x] == 0) return;
  for (int i = 1; i < 9; i++) out[i * threadIdx.x] = in[i * threadIdx.x];
}

extern "C" __global__ void has_skipped_send(sl_channel channel, sl_pack *data) {
  sl_round round = sl_begin(channel, threadIdx.x, SL_LL);
  if (data[0].word[0] != 0) sl_send(&round, (int)data[0].word[1], data[1]);
  data[2].word[0] = round.status;
}

extern "C" __global__ void has_unguarded_store(int *out, sl_pack pack, sl_u32 on) {
  sl_ptx_st_relaxed_sys_4x32_if(1, out, pack);
  sl_ptx_st_relaxed_sys_if(on, out + 4, 4, 0);
}

extern "C" __global__ void has_barrier(int *data) {
  data[threadIdx.x] = 1;
  __syncthreads();
  data[threadIdx.x + 1] += 1;
}

extern "C" __global__ void has_fence(int *data) {
  data[0] = 1;
  sl_ptx_fence_acq_rel_gpu();
  data[1] = 1;
}

extern "C" __global__ void has_call(sl_acc *data) { data[0] = sl_mean(data[0], data[1], SL_F32); }

extern "C" __global__ void has_stack(int *data) {
  int table[1024] = {};
  for (int i = 2; i < data[0]; i++) table[data[i]]++;
  data[0] = table[data[1]];
}

extern "C" __global__ void has_narrow_access(sl_channel channel, sl_u32 *data) {
  sl_round round = sl_begin(channel, 0, SL_LL);
  sl_ptx_st_relaxed_sys_if(round.status == SL_OK, data + 1, 4, sl_ptx_ld_relaxed_sys(data));
}

// Waits for each source before it polls the next.
extern "C" __global__ void has_serial_polls(sl_channel channel, sl_pack *out) {
  if (sl_begin(channel, 0, SL_SENTINEL).status != SL_OK) return;
  const char *slots = channel.impl.peers.inbox;
  SL_UNROLL for (size_t k = 0; k < SL_BATCH; k++) {
    sl_impl_slot slot = {};
    do {
      slot = sl_impl_poll_if(true, slots + k * SL_IMPL_ROW_BYTES, slot, SL_SENTINEL);
    } while (slot.row[0].word[0] == SL_IMPL_SENTINEL);
    out[k] = slot.row[0];
  }
}
