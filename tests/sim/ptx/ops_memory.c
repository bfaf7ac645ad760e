/* Loads, stores, atomics, multimem instructions, fences and address conversion. */
#include "tests/sim/memory/access.h"
#include "tests/sim/memory/late_loads.h"
#include "tests/sim/ptx/decode.h"
#include "tests/sim/ptx/floats.h"
#include "tests/sim/words.h"

#define MAX_WIDTH 8
#define REDUCTIONS "add min max and or xor inc dec exch cas"
enum { ADD, MIN, MAX, AND, OR, XOR, INC, DEC, EXCH, CAS };

/* Flattened, since polling makes this the hottest path. */
__attribute__((flatten)) static void run_load(Thread *thread, const Instruction *in) {
  char data[MAX_ACCESS_BYTES];
  uint64_t address = address_of(thread, in);
  access_load(thread, in, address, data);
  set_loaded(thread, in, data);
  if (in->may_be_late) late_loads_begin(thread, in, address, data);
}

static void run_store(Thread *thread, const Instruction *in) {
  char data[MAX_ACCESS_BYTES];
  size_t step = (size_t)type_bytes(in->type);
  for (int k = 0; k < in->width; k++) copy_word(data + (size_t)k * step, &OPERAND(1 + k), step);
  access_store(thread, in, address_of(thread, in), data);
}

static uint64_t reduce(const Instruction *in, uint64_t a, uint64_t b) {
  if (is_float(in->type)) return float_add(a, b, in->type, in->flush);
  a = extend(a, in->type);
  b = extend(b, in->type);
  bool less = in->type.kind == KIND_SIGNED ? (int64_t)a < (int64_t)b : a < b;
  switch (in->operation) {
    case ADD:
      return a + b;
    case MIN:
      return less ? a : b;
    case MAX:
      return less ? b : a;
    case AND:
      return a & b;
    case OR:
      return a | b;
    case XOR:
      return a ^ b;
    case INC:
      return less ? a + 1 : 0;
    case DEC:
      return a == 0 || a > b ? b : a - 1;
    default:
      return b;
  }
}

/* Holds a thread back until the scheduler lets its warp go. Returns whether it may go on now. */
static bool has_converged(Thread *thread) {
  if (thread->state == THREAD_CONVERGING) {
    thread_set_state(thread, THREAD_READY);
    return true;
  }
  thread_set_state(thread, THREAD_CONVERGING);
  thread->block->converging++;
  thread_retry(thread);
  return false;
}

static void run_atomic(Thread *thread, const Instruction *in) {
  if (lands_with_warp(in) && !has_converged(thread)) return;
  int first = in->results + 1, swaps = in->operation == CAS;
  uint64_t values[MAX_WIDTH];
  for (int k = 0; k < in->width; k++) values[k] = OPERAND(first + swaps + k);
  if (!access_update(thread, in, address_of(thread, in), reduce, values,
                     swaps ? &OPERAND(first) : NULL))
    return;
  for (int k = 0; k < in->results; k++) OPERAND(k) = values[k];
}

/* Adds one lane of every copy in source_type, starting at a seeded copy: PTX gives no order. */
static uint64_t sum_lane(const Instruction *in, char copies[][MAX_ACCESS_BYTES], int count,
                         int element, int shift) {
  int first = (int)choose((uint32_t)count);
  double sum = -0.0;
  for (int i = 0; i < count; i++) {
    uint64_t bits = element_of(copies[(first + i) % count], element, in->type) >> shift;
    sum += float_value(bits, in->type, false);
    sum = float_value(float_bits(sum, in->source_type, false), in->source_type, false);
  }
  return float_bits(sum, in->type, false) << shift;
}

static void run_load_reduce(Thread *thread, const Instruction *in) {
  char copies[MAX_GPUS][MAX_ACCESS_BYTES];
  int count = access_load_copies(thread, in, address_of(thread, in), copies);
  for (int k = 0; k < in->width; k++) {
    uint64_t result = element_of(copies[0], k, in->type);
    if (is_float(in->type)) {
      result = sum_lane(in, copies, count, k, 0);
      if (in->type.lanes == 2) result |= sum_lane(in, copies, count, k, 16);
    } else {
      for (int i = 1; i < count; i++)
        result = reduce(in, result, element_of(copies[i], k, in->type));
    }
    OPERAND(k) = result;
  }
}

static void run_offset_address(Thread *thread, const Instruction *in) {
  OPERAND(0) = OPERAND(1) + (uint64_t)in->offset;
}

static void run_is_in_space(Thread *thread, const Instruction *in) {
  bool inside = generic_space(OPERAND(1)) == in->space;
  if (inside && in->variant) {
    inside = shared_rank(thread->block, OPERAND(1)) == block_rank(thread->block);
  }
  OPERAND(0) = inside;
}

static void run_map_to_block(Thread *thread, const Instruction *in) {
  uint32_t rank = (uint32_t)OPERAND(2), size = thread->block->cluster->size;
  if (rank >= size) {
    stop("the cluster has %u blocks, and none of rank %u\n  for %s", size, rank,
         describe_thread(thread, in));
  }
  OPERAND(0) =
      generic_base((Space)in->space) + OPERAND(1) % SHARED_WINDOW + (rank + 1) * SHARED_WINDOW;
}

static void run_rank_of_address(Thread *thread, const Instruction *in) {
  OPERAND(0) = shared_rank(thread->block, OPERAND(1));
}

static void run_nothing(Thread *thread, const Instruction *in) { (void)thread, (void)in; }

static Space take_space(Decoder *d) {
  if (take(d, "shared::cta shared::cluster")) return SPACE_SHARED;
  Space space = (Space)(1 + take_one_of(d, "global const shared local param"));
  if (take(d, "param::entry param::func")) space = SPACE_PARAM;
  return space == SPACE_PARAM && d->parameters_in_frame ? SPACE_LOCAL : space;
}

static Scope take_scope(Decoder *d, Scope unstated) {
  if (take(d, "gl")) return SCOPE_GPU;
  int stated = take_one_of(d, "cta cluster gpu sys");
  return stated < 0 ? unstated : (Scope)(SCOPE_BLOCK + stated);
}

/* What all accesses share. loads and stores are how many vectors are read back and written. */
static void decode_access(Decoder *d, Execute *execute, int loads, int stores) {
  Instruction *in = d->in;
  int order = take_one_of(d, "weak volatile relaxed acquire release acq_rel");
  in->strong = order > 0;
  in->acquires = order == 3 || order == 5;
  in->releases = order >= 4;
  Scope unstated = order == 1 ? SCOPE_SYSTEM : SCOPE_THREAD;
  if (execute == run_atomic) unstated = in->multimem ? SCOPE_SYSTEM : SCOPE_GPU;
  in->scope = (uint8_t)take_scope(d, unstated);
  in->space = (uint8_t)take_space(d);
  in->width = (uint8_t)(1 << (1 + take_one_of(d, "v2 v4 v8")));
  if ((execute == run_load || execute == run_store) && take(d, "b128")) {
    in->type = (Type){KIND_BITS, 64, 1};
    in->width *= 2;
    in->indivisible = in->strong;
  } else {
    in->type = take_type(d);
  }
  in->results = (uint8_t)(loads * in->width);
  in->execute = execute;
  in->role = stores == 0 ? ROLE_LOAD : ROLE_UPDATE;
  if (execute == run_store) in->role = ROLE_STORE;
  int bytes = type_bytes(in->type) * in->width;
  if (bytes == 0 || bytes > MAX_ACCESS_BYTES || d->group_count != 1 + loads + stores ||
      in->operand_count != 1 + (loads + stores) * in->width) {
    decode_reject(d, "unsupported operands");
  }
}

/* .mmio comes with .relaxed.sys, and adds only what a device behind the address would notice. */
static void take_cache_hints(Decoder *d) {
  take(d, "mmio");
  take(d, "ca cg cs lu cv wb wt");
  take(d, "L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate");
  take_l2_hints(d);
}

static void decode_load(Decoder *d) {
  take_cache_hints(d);
  take(d, "nc");
  decode_access(d, run_load, 1, 0);
}

static void decode_store(Decoder *d) {
  take_cache_hints(d);
  decode_access(d, run_store, 0, 1);
  if (d->in->space == SPACE_PARAM) decode_reject(d, "unsupported instruction");
}

static void take_reduction(Decoder *d) {
  int operation = take_one_of(d, REDUCTIONS);
  if (operation < 0) decode_reject(d, "missing or unsupported operation");
  d->in->operation = (uint8_t)operation;
}

static void require_float_sum(const Decoder *d) {
  if (is_float(d->in->type) && d->in->operation != ADD) decode_reject(d, "unsupported operation");
}

static void decode_atomic(Decoder *d) {
  Instruction *in = d->in;
  take_reduction(d);
  take(d, "noftz");
  take_l2_hints(d);
  decode_access(d, run_atomic, token_is(d->opcode, "atom"), in->operation == CAS ? 2 : 1);
  require_float_sum(d);
  if (in->operation == CAS && (in->results != 1 || in->width != 1))
    decode_reject(d, "unsupported operands");
  in->flush = in->type.bits == 32 && in->space != SPACE_SHARED;
}

static void decode_multimem(Decoder *d) {
  Instruction *in = d->in;
  in->multimem = true;
  if (take(d, "st")) {
    decode_access(d, run_store, 0, 1);
    if (!(in->guard & PRESET_BIT)) {
      decode_reject(d, "ptxas 13.0 drops this predicate and always stores, so branch instead");
    }
  } else if (take(d, "red")) {
    decode_atomic(d);
  } else if (take(d, "ld_reduce")) {
    take_reduction(d);
    decode_access(d, run_load_reduce, 1, 0);
    require_float_sum(d);
    in->source_type = take(d, "acc::f32") ? (Type){KIND_FLOAT, 32, 1} : in->type;
  } else {
    decode_reject(d, "unsupported instruction");
  }
}

static void decode_cvta(Decoder *d) {
  uint64_t base = generic_base(take_space(d));
  d->in->offset = (int64_t)(take(d, "to") ? 0 - base : base);
  d->in->execute = run_offset_address;
  d->in->is_arithmetic = true;
  take(d, "u64");
  expect_operands(d, 2);
}

static void decode_isspacep(Decoder *d) {
  d->in->variant = has_modifier(d, "shared shared::cta"); /* and not another block's */
  d->in->space = (uint8_t)take_space(d);
  d->in->execute = run_is_in_space;
  d->in->is_arithmetic = true;
  expect_operands(d, 2);
}

/* mapa and getctarank. space is what the result's address must be converted from. */
static void decode_cluster_address(Decoder *d) {
  bool maps = token_is(d->opcode, "mapa");
  d->in->space = take(d, "shared::cluster") ? SPACE_GENERIC : SPACE_SHARED;
  d->in->execute = maps ? run_map_to_block : run_rank_of_address;
  d->in->is_arithmetic = true;
  take(d, "u32 u64");
  expect_operands(d, 2 + maps);
}

/* prefetch and createpolicy concern only the caches, whatever their modifiers. */
static void decode_hint(Decoder *d) {
  d->modifier_count = 0;
  d->in->results = token_is(d->opcode, "createpolicy") && d->in->operand_count > 0;
  d->in->execute = run_nothing;
  d->in->is_arithmetic = true;
}

static void decode_fence(Decoder *d) {
  int order = take_one_of(d, "acquire release sc acq_rel");
  d->in->acquires = order != 1;
  d->in->releases = order != 0;
  d->in->scope = (uint8_t)take_scope(d, SCOPE_GPU);
  if (take(d, "proxy")) {
    if (!take(d, "alias")) decode_reject(d, "unsupported proxy");
    d->in->scope = SCOPE_SYSTEM; /* as the instruction that it assembles to */
  }
  d->in->execute = access_fence;
  d->in->role = ROLE_FENCE;
  expect_operands(d, 0);
}

const Opcode memory_opcodes[] = {
    {"ld", decode_load, 0, 0},
    {"st", decode_store, 0, 0},
    {"atom", decode_atomic, 0, 0},
    {"red", decode_atomic, 0, 0},
    {"multimem", decode_multimem, 0, 0},
    {"cvta", decode_cvta, 0, 0},
    {"isspacep", decode_isspacep, 0, 0},
    {"fence", decode_fence, 0, 0},
    {"membar", decode_fence, 0, 0},
    {"ldu", decode_load, 0, 0},
    {"mapa", decode_cluster_address, 0, 0},
    {"getctarank", decode_cluster_address, 0, 0},
    {"prefetch", decode_hint, 0, 0},
    {"createpolicy", decode_hint, 0, 0},
    {0},
};
