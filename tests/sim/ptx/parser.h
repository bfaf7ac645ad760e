/* What the three parts of the parser share: parser.c reads statements, names.c declarations and
 * symbols, and routines.c the signatures of a kernel and of the functions that it calls. */
#ifndef SIM_PTX_PARSER_H
#define SIM_PTX_PARSER_H

#include "tests/sim/ptx/decode.h"
#include "tests/sim/ptx/module.h"

/* A register, a run of them such as %r<9>, or a variable. */
typedef struct {
  Token name;
  uint32_t operand;
  uint32_t run; /* 0 unless it is a run */
  bool wide;    /* of 128 bits, and so two operands */
  bool is_predicate;
  bool in_frame;   /* a variable in the routine's frame */
  Parameter place; /* of a variable, in its space or frame */
} Name;

/* A label, or a jump to one. Each pair of braces is a scope, which may reuse outer names. */
typedef struct {
  Token name;
  int position, scope;
  Lexer rest; /* after a label: its .branchtargets, if it has them */
} Label;

typedef struct {
  int outer;
  int names_before;
} Braces;

/* Reads one routine. */
typedef struct {
  Lexer lexer;
  Kernel *kernel;
  int routine;
  uint32_t *module_shared; /* for each of the module's variables, its operand in this kernel or 0 */
  Name *names;
  Label *labels, *jumps;
  Braces *scopes;
  int name_count, label_count, jump_count, scope_count;
  int scope;
  uint32_t virtual_count;
} Parser;

static inline Routine *current_routine(const Parser *p) { return &p->kernel->routines[p->routine]; }

uint32_t preset(Parser *p, PresetKind kind, uint64_t value);

/* A variable of SPACE_PARAM is the kernel's own parameter, unless it is in_frame. */
Name declare_variable(Parser *p, const Variable *variable, bool in_frame);

void parse_registers(Parser *p, Token directive);

/* Null if the routine declares no such name. index is its place in a run. */
const Name *declaration_of(const Parser *p, Token word, uint32_t *index);

/* The operand for a register, a special register or a symbol. */
uint32_t look_up(Parser *p, Token word);

Instruction *add_instruction(Parser *p, Token spelling);

/* Reads from the opening brace to the closing one, and resolves the jumps. */
void parse_body(Parser *p);

/* Reads a call's operands. */
void parse_call(Parser *p, Decoder *d);

#endif
