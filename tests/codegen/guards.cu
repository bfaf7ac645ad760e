// A kernel for each memory access that may be switched off, with nothing else that could guard it.
#include <sluice/sluice.h>

#define GUARDED(name, ...)                                                                      \
  extern "C" __global__ void name(sl_u32 *at, [[maybe_unused]] sl_pack pack, sl_u32 switches) { \
    sl_bool on = (switches & threadIdx.x) != 0;                                                 \
    __VA_ARGS__;                                                                                \
  }
#define GUARDED_READ(name, type, ...) GUARDED(name, *reinterpret_cast<type *>(at + 4) = __VA_ARGS__)

GUARDED_READ(read_1, sl_u32, sl_ptx_ld_weak_if(on, at, 1, 0))
GUARDED_READ(read_2, sl_u32, sl_ptx_ld_weak_if(on, at, 2, 0))
GUARDED_READ(read_4, sl_u32, sl_ptx_ld_weak_if(on, at, 4, 0))
GUARDED_READ(read_pair, sl_u64, sl_ptx_ld_weak_pair_if(on, at))
GUARDED_READ(read_pack, sl_pack, sl_ptx_ld_weak_pack_if(on, at))
GUARDED_READ(read_generic_2, sl_u32, sl_ptx_ld_weak_generic_if(on, at, 2, 0))
GUARDED_READ(read_generic_4, sl_u32, sl_ptx_ld_weak_generic_if(on, at, 4, 0))
GUARDED_READ(read_generic_pair, sl_u64, sl_ptx_ld_weak_generic_pair_if(on, at))
GUARDED_READ(load_4, sl_u32, sl_ptx_ld_relaxed_sys_if(on, at, 0))
GUARDED_READ(load_pair, sl_u64, sl_ptx_ld_relaxed_sys_pair_if(on, at))
GUARDED_READ(load_64, sl_u64, sl_ptx_ld_relaxed_sys_64_if(on, at, 0))
GUARDED_READ(load_acquire, sl_u32, sl_ptx_ld_acquire_sys_if(on, at, 0))
GUARDED_READ(load_4x32, sl_pack, sl_ptx_ld_relaxed_sys_4x32_if(on, at, pack))
GUARDED_READ(load_2x64, sl_pack, sl_ptx_ld_relaxed_sys_2x64_if(on, at, pack))
GUARDED_READ(multimem_sum_f32, sl_pack,
             sl_ptx_multimem_ld_reduce_relaxed_sys_if(on, at, SL_F32, pack))
GUARDED_READ(multimem_sum_f16, sl_pack,
             sl_ptx_multimem_ld_reduce_relaxed_sys_if(on, at, SL_F16, pack))
GUARDED_READ(multimem_sum_bf16, sl_pack,
             sl_ptx_multimem_ld_reduce_relaxed_sys_if(on, at, SL_BF16, pack))

GUARDED(write_1, sl_ptx_st_weak_if(on, at, 1, pack.word[0]))
GUARDED(write_2, sl_ptx_st_weak_if(on, at, 2, pack.word[0]))
GUARDED(write_4, sl_ptx_st_weak_if(on, at, 4, pack.word[0]))
GUARDED(write_pack, sl_ptx_st_weak_pack_if(on, at, pack))
GUARDED(store_2, sl_ptx_st_relaxed_sys_if(on, at, 2, pack.word[0]))
GUARDED(store_4, sl_ptx_st_relaxed_sys_if(on, at, 4, pack.word[0]))
GUARDED(store_8, sl_ptx_st_relaxed_sys_if(on, at, 8, pack.word[0]))
GUARDED(store_2x32, sl_ptx_st_relaxed_sys_2x32_if(on, at, pack.word[0], pack.word[1]))
GUARDED(store_4x32, sl_ptx_st_relaxed_sys_4x32_if(on, at, pack))
GUARDED(store_2x64, sl_ptx_st_relaxed_sys_2x64_if(on, at, pack))

GUARDED(count, sl_ptx_red_add_relaxed_gpu_if(on, at, pack.word[0]))
GUARDED(count_shared, sl_ptx_red_inc_relaxed_shared_if(on, static_cast<sl_u32 *>(at)))
GUARDED(red_f32, sl_ptx_red_relaxed_sys_if(on, at, SL_F32, pack.word[0]))
GUARDED(red_f16, sl_ptx_red_relaxed_sys_if(on, at, SL_F16, pack.word[0]))
GUARDED(red_bf16, sl_ptx_red_relaxed_sys_if(on, at, SL_BF16, pack.word[0]))
GUARDED(red_f64, sl_ptx_red_relaxed_sys_exact_if(on, at, SL_F64, pack.word[0]))
GUARDED(red_u32, sl_ptx_red_relaxed_sys_exact_if(on, at, SL_U32, pack.word[0]))
GUARDED(red_u64, sl_ptx_red_relaxed_sys_exact_if(on, at, SL_U64, pack.word[0]))
GUARDED(red_pack_f32, sl_ptx_red_relaxed_sys_pack_if(on, at, SL_F32, pack))
GUARDED(red_pack_f16, sl_ptx_red_relaxed_sys_pack_if(on, at, SL_F16, pack))
GUARDED(red_pack_bf16, sl_ptx_red_relaxed_sys_pack_if(on, at, SL_BF16, pack))

// The assumption takes away the loop over peers, and with it a branch that would pass for a guard.
GUARDED(multicast_store, sl_window window = {nullptr, 0, reinterpret_cast<char *>(at), 0, 1};
        __builtin_assume(at != nullptr); sl_multicast_store(window, 0, pack, on))
