/* Internal: the inline PTX that touches global memory.
 *
 * A function that ends in _if is a predicated instruction: when `on` is false its address may be
 * anything, and a load gives back `otherwise`. Addresses are aligned to the access.
 * ptxas has no predicated atomic: it emits a jump over that one instruction. */
#ifndef SL_PTX_MEMORY_H
#define SL_PTX_MEMORY_H

#include "scalar.h"

#if defined(__CUDACC__) || defined(__CUDACC_RTC__)
#define SL_PTX_SHARED __shared__
#else
#define SL_PTX_SHARED static __attribute__((address_space(3), loader_uninitialized))
#endif

/* A predicated write of a pack, whose words are operands 2 to 5, to address operand 1. */
#define SL_PTX_WRITE_PACK(on, opcode, address, pack)                                               \
  SL_PTX_ASM volatile(SL_PTX_IF(0, opcode " [%1], {%2, %3, %4, %5}") : : "r"((sl_u32)(on)),        \
                      "l"(address), "r"((pack).word[0]), "r"((pack).word[1]), "r"((pack).word[2]), \
                      "r"((pack).word[3]) : "memory")

/* A predicated write of one scalar, held in a register of the given constraint. */
#define SL_PTX_WRITE(on, opcode, address, constraint, value)                                \
  SL_PTX_ASM volatile(SL_PTX_IF(0, opcode " [%1], %2") : : "r"((sl_u32)(on)), "l"(address), \
                      constraint(value) : "memory")

/* A predicated read into a word. */
#define SL_PTX_READ(on, opcode, address, word)                                       \
  SL_PTX_ASM volatile(                                                               \
      "{ .reg .pred sl_on; setp.ne.u32 sl_on, %1, 0; mov.b32 %0, %3; @sl_on " opcode \
      " %0, [%2]; }" : "=r"(word) : "r"((sl_u32)(on)),                               \
      "l"(address), "r"(word) : "memory")

/* A predicated read into two words, which are otherwise zero. */
#define SL_PTX_READ_PAIR(on, opcode, address, low, high)                                           \
  SL_PTX_ASM volatile(                                                                             \
      "{ .reg .pred sl_on; setp.ne.u32 sl_on, %2, 0; mov.b32 %0, 0; mov.b32 %1, 0; @sl_on " opcode \
      " {%0, %1}, [%3]; }" : "=r"(low),                                                            \
      "=r"(high) : "r"((sl_u32)(on)), "l"(address) : "memory")

/* The operands of a read into a pack: its words as 0 to 3, their values before as 6 to 9. */
#define SL_PTX_PACK_OPERANDS(on, address, pack)                                            \
  : "=r"((pack).word[0]), "=r"((pack).word[1]), "=r"((pack).word[2]), "=r"((pack).word[3]) \
  : "r"((sl_u32)(on)), "l"(address), "r"((pack).word[0]), "r"((pack).word[1]), "r"((pack).word[2]), "r"((pack).word[3]) : "memory"

/* A predicated read into a pack. */
#define SL_PTX_READ_PACK(on, opcode, address, pack) \
  SL_PTX_ASM volatile("{ .reg .b32 sl_a, sl_b, sl_c, sl_d; mov.b32 sl_a, %6; mov.b32 sl_b, %7; mov.b32 sl_c, %8; mov.b32 sl_d, %9;" \
     SL_PTX_IF(4, opcode " {sl_a, sl_b, sl_c, sl_d}, [%5]") \
     " mov.b32 %0, sl_a; mov.b32 %1, sl_b; mov.b32 %2, sl_c; mov.b32 %3, sl_d; }" SL_PTX_PACK_OPERANDS(on, address, pack))

/* ---- Fences ---- */

SL_DEVICE void sl_ptx_fence_acq_rel_gpu(void) {
  SL_PTX_ASM volatile("fence.acq_rel.gpu;" :: : "memory");
}

/* Orders earlier accesses before later stores for every GPU, whichever of a location's unicast and
 * multicast addresses each side uses. */
SL_DEVICE void sl_ptx_fence_release_sys(void) {
  SL_PTX_ASM volatile("fence.proxy.alias; fence.acq_rel.sys;" : : : "memory");
}

/* The one-sided fence, of sm_90 and PTX 8.6, waits for no store. */
SL_DEVICE void sl_ptx_fence_acquire_sys(void) {
#if SL_PTX_SM90 && defined(__CUDACC_VER_MAJOR__) && \
    __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
  SL_PTX_ASM volatile("fence.acquire.sys;" : : : "memory");
#else
  SL_PTX_ASM volatile("fence.acq_rel.sys;" : : : "memory");
#endif
}

/* ---- Memory that no other thread touches meanwhile: weak accesses of any element type ---- */

SL_DEVICE sl_pack sl_ptx_ld_weak_pack(const void *address) {
  sl_pack pack;
  SL_PTX_ASM volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(pack.word[0]),
                      "=r"(pack.word[1]), "=r"(pack.word[2]),
                      "=r"(pack.word[3]) : "l"(address) : "memory");
  return pack;
}

/* A pack, or zeros. */
SL_DEVICE sl_pack sl_ptx_ld_weak_pack_if(sl_u32 on, const void *address) {
  sl_pack pack = {{0, 0, 0, 0}};
  SL_PTX_READ_PACK(on, "ld.global.v4.u32", address, pack);
  return pack;
}

SL_DEVICE sl_u32 sl_ptx_ld_weak_if(sl_u32 on, const void *address, int bytes, sl_u32 otherwise) {
  if (bytes == 4) {
    SL_PTX_READ(on, "ld.global.u32", address, otherwise);
  } else if (bytes == 2) {
    SL_PTX_READ(on, "ld.global.u16", address, otherwise);
  } else {
    SL_PTX_READ(on, "ld.global.u8", address, otherwise);
  }
  return otherwise;
}

/* Two neighbouring words, the first in the low half; or zeros. */
SL_DEVICE sl_u64 sl_ptx_ld_weak_pair_if(sl_u32 on, const void *address) {
  sl_u32 low, high;
  SL_PTX_READ_PAIR(on, "ld.global.v2.u32", address, low, high);
  return (sl_u64)high << 32 | low;
}

/* The same three through a generic address, which may also be shared or local. */
SL_DEVICE sl_pack sl_ptx_ld_weak_generic_pack(const void *address) {
  sl_pack pack;
  SL_PTX_ASM volatile("ld.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(pack.word[0]), "=r"(pack.word[1]),
                      "=r"(pack.word[2]), "=r"(pack.word[3]) : "l"(address) : "memory");
  return pack;
}

/* bytes is 2 or 4. */
SL_DEVICE sl_u32 sl_ptx_ld_weak_generic_if(sl_u32 on, const void *address, int bytes,
                                           sl_u32 otherwise) {
  if (bytes == 4) {
    SL_PTX_READ(on, "ld.u32", address, otherwise);
  } else {
    SL_PTX_READ(on, "ld.u16", address, otherwise);
  }
  return otherwise;
}

SL_DEVICE sl_u64 sl_ptx_ld_weak_generic_pair_if(sl_u32 on, const void *address) {
  sl_u32 low, high;
  SL_PTX_READ_PAIR(on, "ld.v2.u32", address, low, high);
  return (sl_u64)high << 32 | low;
}

SL_DEVICE void sl_ptx_st_weak_pair(void *address, sl_u32 low, sl_u32 high) {
  SL_PTX_ASM volatile("st.global.v2.u32 [%0], {%1, %2};" : : "l"(address), "r"(low),
                      "r"(high) : "memory");
}

SL_DEVICE void sl_ptx_st_weak_pack(void *address, sl_pack pack) {
  SL_PTX_WRITE_PACK(1, "st.global.v4.u32", address, pack);
}

SL_DEVICE void sl_ptx_st_weak_pack_if(sl_bool on, void *address, sl_pack pack) {
  SL_PTX_WRITE_PACK(on, "st.global.v4.u32", address, pack);
}

SL_DEVICE void sl_ptx_st_weak_if(sl_u32 on, void *address, int bytes, sl_u32 value) {
  if (bytes == 4) {
    SL_PTX_WRITE(on, "st.global.u32", address, "r", value);
  } else if (bytes == 2) {
    SL_PTX_WRITE(on, "st.global.u16", address, "h", (unsigned short)value);
  } else {
    SL_PTX_WRITE(on, "st.global.u8", address, "h", (unsigned short)value);
  }
}

/* ---- Memory that peers or the host share: relaxed accesses at system scope ---- */

SL_DEVICE sl_pack sl_ptx_ld_relaxed_sys_4x32_if(sl_u32 on, const void *address, sl_pack otherwise) {
  SL_PTX_READ_PACK(on, "ld.relaxed.sys.global.v4.u32", address, otherwise);
  return otherwise;
}

SL_DEVICE void sl_ptx_st_relaxed_sys_4x32_if(sl_u32 on, void *address, sl_pack pack) {
  SL_PTX_WRITE_PACK(on, "st.relaxed.sys.global.v4.u32", address, pack);
}

/* Two 32-bit scalars, which is the width at which sentinel slots are polled and reset. */
SL_DEVICE void sl_ptx_st_relaxed_sys_2x32_if(sl_bool on, void *address, sl_u32 low, sl_u32 high) {
  SL_PTX_ASM volatile(
      SL_PTX_IF(0, "st.relaxed.sys.global.v2.u32 [%1], {%2, %3}") : : "r"((sl_u32)on), "l"(address),
      "r"(low), "r"(high) : "memory");
}

/* PTX keeps each scalar of a vector whole, so these two never part word 0 from 1, or 2 from 3. */
SL_DEVICE sl_pack sl_ptx_ld_relaxed_sys_2x64_if(sl_u32 on, const void *address, sl_pack otherwise) {
  SL_PTX_ASM volatile(
      "{ .reg .b64 sl_a, sl_b; mov.b64 sl_a, {%6, %7}; mov.b64 sl_b, {%8, %9};"
      SL_PTX_IF(4, "ld.relaxed.sys.global.v2.b64 {sl_a, sl_b}, [%5]")
      " mov.b64 {%0, %1}, sl_a; mov.b64 {%2, %3}, sl_b; }" SL_PTX_PACK_OPERANDS(on, address, otherwise));
  return otherwise;
}

SL_DEVICE void sl_ptx_st_relaxed_sys_2x64_if(sl_u32 on, void *address, sl_pack pack) {
  SL_PTX_ASM volatile(
      SL_PTX_IF(0, "st.relaxed.sys.global.v2.b64 [%1], {%2, %3}") : : "r"((sl_u32)on), "l"(address),
      "l"((sl_u64)pack.word[1] << 32 | pack.word[0]),
      "l"((sl_u64)pack.word[3] << 32 | pack.word[2]) : "memory");
}

/* Two neighbouring words, the first in the low half; or zeros. */
SL_DEVICE sl_u64 sl_ptx_ld_relaxed_sys_pair_if(sl_u32 on, const sl_u32 *address) {
  sl_u32 low, high;
  SL_PTX_READ_PAIR(on, "ld.relaxed.sys.global.v2.u32", address, low, high);
  return (sl_u64)high << 32 | low;
}

SL_DEVICE sl_u32 sl_ptx_ld_relaxed_sys_if(sl_u32 on, const sl_u32 *address, sl_u32 otherwise) {
  SL_PTX_READ(on, "ld.relaxed.sys.global.u32", address, otherwise);
  return otherwise;
}

/* One 64-bit scalar. */
SL_DEVICE sl_u64 sl_ptx_ld_relaxed_sys_64_if(sl_u32 on, const void *address, sl_u64 otherwise) {
  SL_PTX_ASM volatile(
      "{ .reg .b64 sl_a; mov.b64 sl_a, %3;" SL_PTX_IF(
          1,
          "ld.relaxed.sys.global.b64 sl_a, [%2]") " mov.b64 %0, sl_a; }" : "=l"(otherwise) : "r"(on),
      "l"(address), "l"(otherwise) : "memory");
  return otherwise;
}

SL_DEVICE sl_u32 sl_ptx_ld_relaxed_sys(const sl_u32 *address) {
  sl_u32 value;
  SL_PTX_ASM volatile(
      "ld.relaxed.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(address) : "memory");
  return value;
}

/* Later accesses of this thread come after it. */
SL_DEVICE sl_u32 sl_ptx_ld_acquire_sys_if(sl_u32 on, const void *address, sl_u32 otherwise) {
  SL_PTX_READ(on, "ld.acquire.sys.global.u32", address, otherwise);
  return otherwise;
}

SL_DEVICE void sl_ptx_st_relaxed_sys_if(sl_u32 on, void *address, int bytes, sl_u64 value) {
  if (bytes == 8) {
    SL_PTX_WRITE(on, "st.relaxed.sys.global.u64", address, "l", value);
  } else if (bytes == 4) {
    SL_PTX_WRITE(on, "st.relaxed.sys.global.u32", address, "r", (sl_u32)value);
  } else {
    SL_PTX_WRITE(on, "st.relaxed.sys.global.u16", address, "h", (unsigned short)value);
  }
}

/* Adds the one or two elements of a word, each atomically. */
SL_DEVICE void sl_ptx_red_relaxed_sys_if(sl_u32 on, void *address, sl_type type, sl_u32 word) {
  if (type == SL_F32) {
    SL_PTX_WRITE(on, "red.relaxed.sys.global.add.f32", address, "r", word);
  } else if (type == SL_F16) {
    SL_PTX_WRITE(on, "red.relaxed.sys.global.add.noftz.f16x2", address, "r", word);
  } else {
#if SL_PTX_SM90
    SL_PTX_WRITE(on, "red.relaxed.sys.global.add.noftz.bf16x2", address, "r", word);
#else
    /* Compare and swap until no other thread came between; 0x3F80 is 1. */
    for (sl_u32 guess = 0, found = 0, sum = 0; on; guess = found) {
      SL_PTX_ASM("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(guess), "r"(0x3F803F80U),
                 "r"(word));
      SL_PTX_ASM volatile(
          "atom.relaxed.sys.global.cas.b32 %0, [%1], %2, %3;" : "=r"(found) : "l"(address),
          "r"(guess), "r"(sum) : "memory");
      on = found != guess;
    }
#endif
  }
}

/* The same for one element of SL_F64 or an integer type. */
SL_DEVICE void sl_ptx_red_relaxed_sys_exact_if(sl_u32 on, void *address, sl_type type,
                                               sl_u64 bits) {
  if (type == SL_F64) {
    SL_PTX_WRITE(on, "red.relaxed.sys.global.add.f64", address, "l", bits);
  } else if (sl_type_bytes(type) == 8) {
    SL_PTX_WRITE(on, "red.relaxed.sys.global.add.u64", address, "l", bits);
  } else {
    SL_PTX_WRITE(on, "red.relaxed.sys.global.add.u32", address, "r", (sl_u32)bits);
  }
}

/* Adds a pack, each element atomically. Does nothing unless SL_PTX_SM90. */
SL_DEVICE void sl_ptx_red_relaxed_sys_pack_if(sl_u32 on, void *address, sl_type type,
                                              sl_pack pack) {
#if SL_PTX_SM90
  if (type == SL_F32) {
    SL_PTX_WRITE_PACK(on, "red.relaxed.sys.global.add.v4.f32", address, pack);
  } else if (type == SL_F16) {
    SL_PTX_WRITE_PACK(on, "red.relaxed.sys.global.add.noftz.v4.f16x2", address, pack);
  } else {
    SL_PTX_WRITE_PACK(on, "red.relaxed.sys.global.add.noftz.v4.bf16x2", address, pack);
  }
#else
  (void)on, (void)address, (void)type, (void)pack;
#endif
}

/* ---- Multicast addresses. These do nothing unless SL_PTX_SM90. ---- */

/* This has no predicate, because ptxas 13.0 ignores one and always stores. Branch around it. */
SL_DEVICE void sl_ptx_multimem_st_relaxed_sys(void *address, sl_pack pack) {
#if SL_PTX_SM90
  SL_PTX_ASM volatile(
      "multimem.st.relaxed.sys.global.v4.f32 [%0], {%1, %2, %3, %4};" : : "l"(address),
      "r"(pack.word[0]), "r"(pack.word[1]), "r"(pack.word[2]), "r"(pack.word[3]) : "memory");
#else
  (void)address, (void)pack;
#endif
}

/* The same for one scalar of 4 or 8 bytes. */
SL_DEVICE void sl_ptx_multimem_st_relaxed_sys_scalar(void *address, int bytes, sl_u64 value) {
#if SL_PTX_SM90
  if (bytes == 8) {
    SL_PTX_ASM volatile("multimem.st.relaxed.sys.global.b64 [%0], %1;" : : "l"(address),
                        "l"(value) : "memory");
  } else {
    SL_PTX_ASM volatile("multimem.st.relaxed.sys.global.b32 [%0], %1;" : : "l"(address),
                        "r"((sl_u32)value) : "memory");
  }
#else
  (void)address, (void)bytes, (void)value;
#endif
}

SL_DEVICE sl_pack sl_ptx_multimem_ld_reduce_relaxed_sys_if(sl_u32 on, const void *address,
                                                           sl_type type, sl_pack otherwise) {
#if SL_PTX_SM90
  if (type == SL_F32) {
    SL_PTX_READ_PACK(on, "multimem.ld_reduce.relaxed.sys.global.add.v4.f32", address, otherwise);
  } else if (type == SL_F16) {
    SL_PTX_READ_PACK(on, "multimem.ld_reduce.relaxed.sys.global.add.acc::f32.v4.f16x2", address,
                     otherwise);
  } else {
    SL_PTX_READ_PACK(on, "multimem.ld_reduce.relaxed.sys.global.add.acc::f32.v4.bf16x2", address,
                     otherwise);
  }
#else
  (void)on, (void)address, (void)type;
#endif
  return otherwise;
}

/* ---- Counters and records on this GPU ---- */

SL_DEVICE void sl_ptx_red_add_relaxed_gpu_if(sl_u32 on, void *counter, sl_u64 amount) {
  SL_PTX_WRITE(on, "red.relaxed.gpu.global.add.u64", counter, "l", amount);
}

/* Adds 1 to a counter in shared memory. */
SL_DEVICE void sl_ptx_red_inc_relaxed_shared_if(sl_u32 on, sl_u32 *counter) {
  SL_PTX_ASM volatile(
      "{ .reg .pred sl_on; .reg .b64 sl_at; setp.ne.u32 sl_on, %0, 0;"
      " cvta.to.shared.u64 sl_at, %1; @sl_on red.shared.add.u32 [sl_at], 1; }" : : "r"(on),
      "l"(counter) : "memory");
}

SL_DEVICE void sl_ptx_red_add_relaxed_gpu_32(void *counter, sl_u32 amount) {
  SL_PTX_WRITE(1, "red.relaxed.gpu.global.add.u32", counter, "r", amount);
}

SL_DEVICE void sl_ptx_red_or_relaxed_gpu(void *word, sl_u64 bits) {
  SL_PTX_WRITE(1, "red.relaxed.gpu.global.or.b64", word, "l", bits);
}

/* Returns what the counter held before. */
SL_DEVICE sl_u64 sl_ptx_atom_add_relaxed_gpu(void *counter, sl_u64 amount) {
  sl_u64 before;
  SL_PTX_ASM volatile("atom.relaxed.gpu.global.add.u64 %0, [%1], %2;" : "=l"(before) : "l"(counter),
                      "l"(amount) : "memory");
  return before;
}

/* Returns what the word held before. */
SL_DEVICE sl_u64 sl_ptx_atom_exch_relaxed_gpu(void *word, sl_u64 value) {
  sl_u64 before;
  SL_PTX_ASM volatile("atom.relaxed.gpu.global.exch.b64 %0, [%1], %2;" : "=l"(before) : "l"(word),
                      "l"(value) : "memory");
  return before;
}

/* Stores value if the word is zero, and tells whether it did. */
SL_DEVICE sl_bool sl_ptx_atom_cas_relaxed_gpu(void *word, sl_u32 value) {
  sl_u32 before;
  SL_PTX_ASM volatile("atom.relaxed.gpu.global.cas.b32 %0, [%1], 0, %2;" : "=r"(before) : "l"(word),
                      "r"(value) : "memory");
  return before == 0;
}

#endif
