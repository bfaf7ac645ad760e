/* A kernel, decoded and ready to run.
 *
 * Every operand is an index into the thread's register file, whose first entries hold the kernel's
 * literals, symbols and special registers. A register's bits above its type are undefined. */
#ifndef SIM_PTX_PROGRAM_H
#define SIM_PTX_PROGRAM_H

#include "tests/sim/ptx/lexer.h"
#include "tests/sim/support.h"

typedef enum {
  KIND_NONE,
  KIND_PRED,
  KIND_BITS,
  KIND_UNSIGNED,
  KIND_SIGNED,
  KIND_FLOAT,
  KIND_BFLOAT
} Kind;

/* f16x2 is {KIND_FLOAT, 16, 2}. */
typedef struct {
  uint8_t kind, bits, lanes;
} Type;

typedef enum {
  SPACE_GENERIC,
  SPACE_GLOBAL,
  SPACE_CONST,
  SPACE_SHARED,
  SPACE_LOCAL,
  SPACE_PARAM
} Space;

/* A weak access has SCOPE_THREAD. */
typedef enum { SCOPE_THREAD, SCOPE_BLOCK, SCOPE_CLUSTER, SCOPE_GPU, SCOPE_SYSTEM, SCOPES } Scope;

typedef enum { ROUND_NEAREST, ROUND_TO_ZERO, ROUND_DOWN, ROUND_UP } Rounding;

/* How depth passes through an instruction. */
typedef enum { ROLE_COMPUTE, ROLE_LOAD, ROLE_STORE, ROLE_UPDATE, ROLE_FENCE, ROLE_BARRIER } Role;

/* A line of source, and the call through which it was inlined. */
typedef struct {
  int file, line, column;
  int caller; /* another Location, or -1 */
} Location;

typedef struct Thread Thread;
typedef struct Kernel Kernel;
typedef struct Instruction Instruction;
typedef void Execute(Thread *thread, const Instruction *in);

/* Carries out an instruction for the 32 threads of a warp, which all wait at it. */
typedef void WarpExecute(Thread *const *lanes, const Instruction *in);

#define MAX_OPERANDS 17

struct Instruction {
  Execute *execute;
  uint32_t guard; /* a register: the instruction is skipped if its low bit is skip_on */
  uint8_t skip_on;
  bool is_arithmetic; /* it touches only registers */
  bool only_computes; /* besides, it has no guard and never ends a turn */
  uint8_t operand_count;
  uint8_t results; /* how many of the first operands it writes */
  uint8_t width;   /* of its vector operand */
  Type type, source_type;
  uint8_t operation, variant; /* their meaning belongs to execute */
  uint8_t space;
  bool flush, saturate; /* .ftz and .sat */
  bool relu, finite;    /* .relu and .satfinite */
  uint8_t rounding;
  bool indivisible; /* a strong access to one scalar of 128 bits */
  bool strong;      /* a memory access that is relaxed, volatile or stronger */
  bool may_be_late; /* a load that a store may follow before its result is used */
  bool multimem;
  bool acquires, releases;
  uint8_t scope;
  bool jumps, exits;
  bool in_table; /* a jump that brx.idx picks from among those that follow it */
  uint8_t role;
  uint32_t inverted; /* a bit for each operand written as !p */
  int64_t offset;    /* of its address, or the instruction that it jumps to */
  uint32_t operand[MAX_OPERANDS];
  int64_t source_offset; /* of a second address */
  WarpExecute *for_warp;
  const Kernel *kernel;
  Token spelling;
  int location; /* or -1 */
};

/* A .param, .shared, .local, .global or .const declaration. */
typedef struct {
  Token name;
  Space space;
  uint64_t bytes, alignment;
  int element_bytes;
  bool dynamic; /* an extern array with no size */
  bool initialised;
  Lexer initialiser;
  uint64_t *address_on; /* for each GPU, once a global has been used there */
} Variable;

typedef enum { PRESET_VALUE, PRESET_SPECIAL, PRESET_GLOBAL, PRESET_DYNAMIC_SHARED } PresetKind;

/* What a register holds when a thread starts. */
typedef struct {
  PresetKind kind;
  uint64_t value; /* a literal, a special register, or an index into the module's variables */
} Preset;

typedef struct {
  uint64_t offset, bytes;
} Parameter;

/* A kernel's own body, or a device function. */
typedef struct {
  Token name;
  int function; /* among the module's */
  int entry;    /* its first instruction */
  Parameter *parameters, result;
  int parameter_count;
  uint64_t frame_bytes, alignment;
  int registers; /* besides the presets */
} Routine;

#define INDIRECT (-1)

/* The arguments and the result lie in the caller's frame. */
typedef struct {
  int caller, callee; /* routines; the callee may be INDIRECT */
  Parameter *arguments, result;
  int argument_count;
} Call;

/* A function's address is this plus its place in the module. No memory is there. */
#define FUNCTION_ADDRESSES (UINT64_C(0x30) << 56)

#define MAX_VARIABLE_BYTES (UINT64_C(512) * 1024) /* in one space of a kernel */

typedef struct Module Module;

struct Kernel {
  Module *module;
  Token name;
  Routine *routines; /* its own body is the first */
  Call *calls;
  int routine_count, call_count;
  uint64_t parameter_bytes, shared_bytes, local_bytes;
  uint32_t max_threads;
  uint32_t cluster[3], max_cluster_blocks; /* zeros unless it states them */
  bool needs_cluster;
  Instruction *code;
  int length;
  Preset *presets;
  int preset_count;
  Location *locations;
  int location_count;
  int register_count; /* presets included */
};

/* While a kernel is parsed, an operand with this bit is a preset, and one without is a virtual
 * register. */
#define PRESET_BIT 0x80000000U

/* Reads a kernel from its parameter list on. */
Kernel *parse_kernel(Module *module, Token name, Lexer lexer);

/* Packs the virtual registers of the code from entry on into as few as their lifetimes allow, and
 * returns how many that is. */
int assign_registers(Kernel *kernel, int entry, uint32_t virtual_count);

/* Puts the presets first in the register file, once every routine has been read. */
void place_presets(Kernel *kernel);

#endif
