/* The compiler spellings that the kit needs, and its scalar types.
 *
 * Names that start with sl_impl_, SL_IMPL_, sl_ptx_ or SL_PTX_, and members called impl, are
 * internal: they may change in any release. */
#ifndef SL_BASE_COMPILER_H
#define SL_BASE_COMPILER_H

#include "../version.h"

/* Under -G nothing folds, and inlining it all takes ptxas many minutes. */
#if defined(__CUDACC_DEBUG__)
/* Declares an inline device function, as the kit's own are. */
#define SL_DEVICE static __device__ inline
#define SL_IMPL_ANYWHERE static __host__ __device__ inline
#elif defined(__CUDACC__) || defined(__CUDACC_RTC__)
#define SL_DEVICE static __device__ __forceinline__
#define SL_IMPL_ANYWHERE static __host__ __device__ __forceinline__
#else
#define SL_DEVICE static inline __attribute__((always_inline, unused))
#define SL_IMPL_ANYWHERE SL_DEVICE
#endif

/* Goes before a loop over a batch or a pack, whose arrays stay in registers only when unrolled. */
#define SL_UNROLL _Pragma("unroll")
#define SL_IMPL_NO_UNROLL _Pragma("unroll 1")

/* For a loop that host compilers see too, which do not know the pragma. */
#ifdef __CUDA_ARCH__
#define SL_IMPL_UNROLL_ANYWHERE SL_UNROLL
#else
#define SL_IMPL_UNROLL_ANYWHERE
#endif

#if defined(__CUDA_ARCH__) && defined(__cplusplus)
#define SL_IMPL_POPCOUNT __popcll
#else
#define SL_IMPL_POPCOUNT __builtin_popcountll
#endif

#ifdef __cplusplus
#define SL_IMPL_ALIGNED(bytes) alignas(bytes)
typedef bool sl_bool;
#else
#define SL_IMPL_ALIGNED(bytes) _Alignas(bytes)
typedef _Bool sl_bool;
#endif

typedef unsigned int sl_u32;
typedef unsigned long long sl_u64;

#endif
