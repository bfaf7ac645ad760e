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

typedef enum { SCOPE_THREAD, SCOPE_BLOCK, SCOPE_GPU, SCOPE_SYSTEM } Scope;

typedef enum { ROUND_NEAREST, ROUND_TO_ZERO, ROUND_DOWN, ROUND_UP } Rounding;

/* How depth passes through an instruction. */
typedef enum { ROLE_COMPUTE, ROLE_LOAD, ROLE_STORE, ROLE_UPDATE, ROLE_FENCE, ROLE_BARRIER } Role;

/* A line of source, and the call through which it was inlined. */
typedef struct {
  int file, line, column;
  int caller; /* another Location, or -1 */
} Location;

typedef struct Thread Thread;
typedef struct Instruction Instruction;
typedef void Execute(Thread *thread, const Instruction *in);

#define MAX_OPERANDS 17

struct Instruction {
  Execute *execute;
  uint32_t guard; /* a register: the instruction is skipped if its low bit is skip_on */
  uint8_t skip_on;
  bool only_computes; /* it has no guard, touches only registers, and never ends a turn */
  uint8_t operand_count;
  uint8_t results; /* how many of the first operands it writes */
  uint8_t width;   /* of its vector operand */
  Type type, source_type;
  uint8_t operation, variant; /* their meaning belongs to execute */
  uint8_t space;
  bool flush, saturate; /* .ftz and .sat */
  uint8_t rounding;
  bool indivisible; /* a strong access to one scalar of 128 bits */
  bool strong;      /* a memory access that is relaxed, volatile or stronger */
  bool multimem;
  bool acquires, releases;
  uint8_t scope;
  bool jumps, exits;
  uint8_t role;
  uint32_t inverted; /* a bit for each operand written as !p */
  int64_t offset;    /* of its address, or the instruction that it jumps to */
  uint32_t operand[MAX_OPERANDS];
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

/* The first four come in threes: x, y and z. */
typedef enum {
  SPECIAL_TID = 0,
  SPECIAL_NTID = 3,
  SPECIAL_CTAID = 6,
  SPECIAL_NCTAID = 9,
  SPECIAL_LANEID = 12,
  SPECIAL_LANES_EQUAL,
  SPECIAL_LANES_BELOW,
  SPECIAL_LANES_UP_TO,
  SPECIAL_LANES_ABOVE,
  SPECIAL_LANES_FROM,
  SPECIAL_GRIDID
} Special;

/* What a register holds when a thread starts. */
typedef struct {
  PresetKind kind;
  uint64_t value; /* a literal, a Special, or an index into the module's variables */
} Preset;

typedef struct {
  uint64_t offset, bytes;
} Parameter;

typedef struct Module Module;

typedef struct {
  Module *module;
  Token name;
  Parameter *parameters;
  int parameter_count;
  uint64_t parameter_bytes, shared_bytes, local_bytes;
  uint32_t max_threads;
  Instruction *code;
  int length;
  Preset *presets;
  int preset_count;
  Location *locations;
  int location_count;
  int register_count; /* presets included */
} Kernel;

/* While a kernel is parsed, an operand with this bit is a preset, and one without is a virtual
 * register. */
#define PRESET_BIT 0x80000000U

/* Reads a kernel from its parameter list on. */
Kernel *parse_kernel(Module *module, Token name, Lexer lexer);

/* Packs the virtual registers into as few as their lifetimes allow, and renumbers the operands. */
void assign_registers(Kernel *kernel, uint32_t virtual_count);

#endif
