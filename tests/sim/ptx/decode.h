/* Turns an instruction's spelling into the function that executes it.
 *
 * Each opcode's decoder takes the modifiers that it understands. One that is left over is an error,
 * so nothing is ever ignored by accident. */
#ifndef SIM_PTX_DECODE_H
#define SIM_PTX_DECODE_H

#include "tests/sim/ptx/program.h"

#define MAX_MODIFIERS 12

typedef struct Decoder Decoder;

typedef struct {
  const char *name;
  void (*decode)(Decoder *d);
  int operation;
  unsigned kinds; /* those that its last type may have, one bit each; 0 for any */
} Opcode;

#define FOR_INTEGERS (1U << KIND_PRED | 1U << KIND_BITS | 1U << KIND_UNSIGNED | 1U << KIND_SIGNED)
#define FOR_FLOATS (1U << KIND_FLOAT | 1U << KIND_BFLOAT)

/* Each list ends with a null name. */
extern const Opcode integer_opcodes[], multiword_opcodes[], float_opcodes[], compare_opcodes[],
    convert_opcodes[], memory_opcodes[], async_opcodes[], control_opcodes[], barrier_opcodes[],
    warp_opcodes[], matrix_opcodes[];

struct Decoder {
  Instruction *in;
  const Opcode *entry;
  Token opcode;
  Token modifier[MAX_MODIFIERS]; /* without their dots; the length is 0 once taken */
  int modifier_count;
  int group_size[MAX_OPERANDS]; /* {a, b} and p|q are groups of two operands */
  int group_count;
  int addresses;
  uint32_t predicates; /* a bit for each operand that is one */
  Type last_type;
  bool reads_clock;
  bool in_function;         /* and not in the kernel's own body */
  bool parameters_in_frame; /* .param means a call's, and not the kernel's */
};

/* Finds the opcode, before the operands are read. */
Decoder decode_begin(Instruction *in);
void decode_finish(Decoder *d);

/* Takes a modifier from a list such as "lo hi wide", and returns its index there, or -1. */
int take_one_of(Decoder *d, const char *names);
bool take(Decoder *d, const char *names);

/* Takes the first type that is left. */
Type take_type(Decoder *d);

/* Takes .rn, .rz, .rm or .rp, if there is one. */
void take_rounding(Decoder *d);

/* Requires this many scalar operands, of which the first is the result. */
void expect_operands(Decoder *d, int count);

/* Requires this many scalar operands, none of them a result. */
void decode_without_result(Decoder *d, Execute *execute, int operands);

/* Takes a prefetch size, and a cache policy with its operand. */
void take_l2_hints(Decoder *d);

/* add, sub and mad with .cc, and addc, subc and madc. */
void decode_with_carry(Decoder *d);

bool has_modifier(const Decoder *d, const char *name);

__attribute__((noreturn)) void decode_reject(const Decoder *d, const char *problem);

/* KIND_NONE if the text, such as "u32", is no type. */
Type type_named(const char *text, int length);

static inline int type_bytes(Type type) { return type.bits / 8 * type.lanes; }
static inline bool is_float(Type type) { return type.kind >= KIND_FLOAT; }

#endif
