// Single instructions on chosen operands, each with the result that the PTX ISA gives it. Prints
// those that differ, and how many it ran.
#include <cstdint>
#include <cstdio>

#include "tests/sim/tests/buffers.h"

namespace {

// The text leaves its result in r or d, and may use p, q, h and s. r is 32 bits wide, and d 64.
// clang-format off
#define CASES(X)                                                                                   \
  X("set.lt.u32.f16x2 r, s, t;", 0x3C004000, 0x40003C00, 0xFFFF0000)                               \
  X("set.leu.u32.bf16x2 r, s, t;", 0x40007FFF, 0x3F803F80, 0x0000FFFF)                             \
  X("set.eq.f16x2.f16x2 r, s, t;", 0x80007FFF, 0x00007FFF, 0x3C000000)                             \
  X("set.gt.bf16x2.bf16x2 r, s, t;", 0x3F804000, 0x40003F80, 0x00003F80)                           \
  X("set.lt.f32.s32 r, s, t;", -1, 0, 0x3F800000)                                                  \
  X("setp.lt.f16x2 p|q, s, t; selp.u32 r, 1, 0, p; @q add.u32 r, r, 2;", 0x3C004000, 0x40003C00, 2) \
  X("setp.nan.bf16x2 p|q, s, t; selp.u32 r, 1, 0, p; @q add.u32 r, r, 2;", 0x7FFF7FFF, 0, 3)       \
  X("slct.u32.f32 r, 1, 2, s;", 0x80000000, 0, 1)                                                  \
  X("slct.u32.f32 r, 1, 2, s;", 0x7FC00000, 0, 2)                                                  \
  X("slct.u32.s32 r, 1, 2, s;", -1, 0, 2)                                                          \
  X("testp.normal.f32 p, s; testp.subnormal.f32 q, t; and.pred p, p, q; selp.u32 r, 1, 0, p;", 0, 1, 1) \
  X("testp.finite.f32 p, s; testp.infinite.f32 q, t; or.pred p, p, q; selp.u32 r, 1, 0, p;", 0x7F800000, 0x7FC00000, 0) \
  X("dp4a.s32.u32 r, s, t, 1000;", 0xFF020304, 0xFF010101, 1000 - 255 + 9)                         \
  X("dp2a.hi.s32.s32 r, s, t, 0;", 0xFFFF0003, 0x02050000, 13)                                     \
  X("mul24.lo.s32 r, s, t;", 0x7FFFFFFF, 3, 0xFFFFFFFD)                                            \
  X("mad24.hi.u32 r, s, t, 1;", 0x800000, 0x800000, 0x40000001)                                    \
  X("sad.s32 r, s, t, 10;", -3, 4, 17)                                                             \
  X("cnot.b32 r, s;", 0, 0, 1)                                                                     \
  X("bmsk.clamp.b32 r, s, t;", 28, 40, 0xF0000000)                                                 \
  X("bmsk.wrap.b32 r, s, t;", 33, 34, 6)                                                           \
  X("szext.clamp.s32 r, s, t;", 0x1F4, 8, 0xFFFFFFF4)                                              \
  X("szext.wrap.u32 r, s, t;", 0xFF, 32, 0)                                                        \
  X("add.sat.s32 r, s, t;", 0x7FFFFFF0, 0x100, 0x7FFFFFFF)                                         \
  X("sub.sat.s32 r, s, t;", 0x80000001, 5, 0x80000000)                                             \
  X("add.cc.u32 r, s, t; addc.u32 r, r, 10;", 0xFFFFFFFF, 2, 12)                                   \
  X("sub.cc.u32 r, s, t; subc.u32 r, 10, 3;", 1, 2, 6)                                             \
  X("add.cc.u64 d, -1, 1; madc.hi.u64 d, -1, -1, d;", 0, 0, 0xFFFFFFFFFFFFFFFF)                    \
  X("cvt.pack.sat.s16.s32 r, s, t;", 70000, -70000, 0x7FFF8000)                                    \
  X("cvt.pack.sat.u8.s32.b32 r, s, t, 0x1234;", 300, -1, 0x1234FF00)                               \
  X("cvt.rn.relu.f16x2.f32 r, s, t;", 0xBF800000, 0x7FC00000, 0x00007FFF)                          \
  X("cvt.rn.satfinite.f16x2.f32 r, s, t;", 0xFF800000, 0x4F000000, 0xFBFF7BFF)                     \
  X("fma.rn.relu.f16x2 r, s, s, t;", 0x3C003C00, 0xC0003C00, 0x00004000)                           \
  X("mul.f32 r, s, 0.5;", 0x40800000, 0, 0x40000000)                                               \
  X("copysign.f32 r, s, t;", 0x80000000, 0x7FC01234, 0xFFC01234)                                   \
  X("add.f32 r, s, t;", 0xFFC01234, 0, 0x7FFFFFFF)                                                 \
  X("mov.b64 d, {t, s}; add.f64 d, d, 1.0;", 0xFFF81234, 5, 0xFFF8123400000005)                    \
  X("mov.b64 d, {t, s}; abs.f64 d, d;", 0xFFF81234, 5, 0xFFF8123400000005)                         \
  X("mov.b64 d, {t, s}; rcp.approx.ftz.f64 d, d;", 0xFFF81234, 5, 0x7FFFFFFF00000000)              \
  X("mov.u32 r, %%warpid; mov.u32 s, %%nwarpid; mad.lo.u32 r, r, 100, s;", 0, 0, 164)              \
  X("mov.u32 s, %%smid; mov.u32 r, %%nsmid; setp.lt.u32 p, s, r; selp.u32 r, r, 0, p;", 0, 0, 8)   \
  X("mov.u32 r, %%dynamic_smem_size;", 0, 0, 48)                                                   \
  X("mov.u32 r, %%globaltimer_hi;", 0, 0, 0)                                                       \
  X("mov.u32 r, %%cluster_nctarank; mov.pred p, %%is_explicit_cluster; @p mov.u32 r, 9;", 0, 0, 1) \
  X("createpolicy.fractional.L2::evict_last.b64 h, 1.0; prefetch.global.L2 [%3];"                  \
    "st.global.L2::cache_hint.u32 [%3], s, h; ld.global.L2::cache_hint.u32 r, [%3], h;", 77, 0, 77)
// clang-format on

__global__ void RunAll(uint64_t *out) {
  if (threadIdx.x != 32) return;
#define RUN(text, first, second, result)                                                \
  asm volatile(                                                                         \
      "{ .reg .b32 r, s, t; .reg .b64 d, h; .reg .pred p, q;"                           \
      "mov.b32 r, 0; mov.b64 d, 0; mov.b32 s, %1; mov.b32 t, %2;" text                  \
      "cvt.u64.u32 h, r; or.b64 %0, d, h; }"                                            \
      : "=l"(*out)                                                                      \
      : "r"(static_cast<uint32_t>(first)), "r"(static_cast<uint32_t>(second)), "l"(out) \
      : "memory");                                                                      \
  out++;
  CASES(RUN)
}

}  // namespace

int main() {
  struct Case {
    const char *text;
    uint64_t result;
  };
#define LIST(text, first, second, result) {text, result},
  const std::vector<Case> cases = {CASES(LIST)};
  uint64_t *out = Allocate<uint64_t>(cases.size());
  RunAll<<<1, 33, 48>>>(out);
  std::vector<uint64_t> got = Fetch(out, cases.size());
  for (size_t i = 0; i < cases.size(); i++) {
    if (got[i] != cases[i].result) std::printf("%s gave %lx\n", cases[i].text, got[i]);
  }
  std::printf("%zu ran\n", cases.size());
}
