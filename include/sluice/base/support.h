/* Internal: which collectives the kit can do. Host code and kernels ask the same function, and a
 * kernel's constant arguments fold it away. */
#ifndef SL_BASE_SUPPORT_H
#define SL_BASE_SUPPORT_H

#include "reasons.h"

/* A request is one word: four bits each for type, operation, algorithm and format, then these. */
#define SL_IMPL_MOVES (1U << 16) /* nothing is reduced */
#define SL_IMPL_ROUTES (1U << 17)
#define SL_IMPL_WEIGHTED (1U << 18)
#define SL_IMPL_GUARDED (1U << 19)
#define SL_IMPL_IN_ROUND (1U << 20) /* one pack, not a buffer */
#define SL_IMPL_OUT_OF_RANGE (1U << 21)
#define SL_IMPL_HAS_BAD_LIMIT (1U << 22)

SL_IMPL_ANYWHERE sl_u32 sl_impl_request(sl_type type, sl_op op, sl_algorithm algorithm,
                                        sl_wire wire) {
  if ((sl_u32)type > SL_BYTES || (sl_u32)op > SL_AVG || (sl_u32)algorithm > SL_IN_SWITCH ||
      (sl_u32)wire > SL_LL8) {
    return SL_IMPL_OUT_OF_RANGE;
  }
  return (sl_u32)type | (sl_u32)op << 4 | (sl_u32)algorithm << 8 | (sl_u32)wire << 12;
}

SL_IMPL_ANYWHERE sl_type sl_impl_type_of(sl_u32 request) { return (sl_type)(request & 15); }
SL_IMPL_ANYWHERE sl_op sl_impl_op_of(sl_u32 request) { return (sl_op)(request >> 4 & 7); }
SL_IMPL_ANYWHERE sl_algorithm sl_impl_algorithm_of(sl_u32 request) {
  return (sl_algorithm)(request >> 8 & 3);
}
SL_IMPL_ANYWHERE sl_wire sl_impl_wire_of(sl_u32 request) { return (sl_wire)(request >> 12 & 3); }

SL_IMPL_ANYWHERE sl_bool sl_impl_takes_weights(sl_type type) { return (sl_u32)type <= SL_F64; }

/* staged tells whether the channel has staging memory. */
SL_IMPL_ANYWHERE sl_impl_reason sl_impl_check_request(sl_u32 request, sl_bool staged) {
  sl_type type = sl_impl_type_of(request);
  sl_algorithm algorithm = sl_impl_algorithm_of(request);
  sl_wire wire = sl_impl_wire_of(request);
  sl_bool short_float = sl_impl_is_short_float(type), moves = (request & SL_IMPL_MOVES) != 0;
  sl_bool routes = (request & SL_IMPL_ROUTES) != 0, weighted = (request & SL_IMPL_WEIGHTED) != 0;

  if ((request & SL_IMPL_OUT_OF_RANGE) != 0) return SL_IMPL_NO_SUCH_VALUE;
  if ((request & SL_IMPL_HAS_BAD_LIMIT) != 0) return SL_IMPL_BAD_LIMIT;
  if (wire == SL_LL8 && (request & SL_IMPL_IN_ROUND) == 0) return SL_IMPL_ROUNDS_ONLY;
  if (routes && !short_float) return SL_IMPL_ROUTES_FLOATS_ONLY;
  if (algorithm == SL_ATOMIC || algorithm == SL_IN_SWITCH) {
    if (moves || routes) return SL_IMPL_REDUCTIONS_ONLY;
    if (!short_float || sl_impl_op_of(request) != SL_SUM) return SL_IMPL_FLOAT_SUMS_ONLY;
  }
  if ((algorithm == SL_ATOMIC) != (wire == SL_COUNTED)) return SL_IMPL_NEEDS_OWN_CHANNEL;
  if (algorithm == SL_IN_SWITCH && !staged) return SL_IMPL_NEEDS_STAGING;
  if (short_float) return SL_IMPL_NO_FAULT;

  if (type == SL_BYTES && (!moves || weighted || (request & SL_IMPL_GUARDED) != 0)) {
    return SL_IMPL_BYTES_ARE_OPAQUE;
  }
  if (wire != SL_LL && wire != SL_LL8) return SL_IMPL_NEEDS_LL;
  return weighted && !sl_impl_takes_weights(type) ? SL_IMPL_NO_INTEGER_WEIGHTS : SL_IMPL_NO_FAULT;
}

#endif
