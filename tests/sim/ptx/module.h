/* One translation unit's PTX: where it lies in the fat binary, and what it declares. A kernel is
 * parsed when it is first used, so that one which is never launched may hold anything. */
#ifndef SIM_PTX_MODULE_H
#define SIM_PTX_MODULE_H

#include "tests/sim/ptx/program.h"

typedef struct {
  Token name;
  Lexer start;
  Kernel *kernel;
} Entry;

typedef struct {
  Token name;
  Lexer start;
  bool defined; /* or only declared */
} DeviceFunction;

typedef struct {
  int number;
  Token path;
} SourceFile;

struct Module {
  const void *fat_binary; /* or null, if the program gave the text */
  uint64_t target;        /* 90 for sm_90 */
  bool indexed;
  Entry *entries;
  int entry_count;
  DeviceFunction *functions;
  int function_count;
  Variable *variables;
  int variable_count;
  SourceFile *files;
  int file_count;
};

/* A module over a copy of the text. */
Module *module_from_ptx(const char *text);

/* The module's own record of a kernel, or null. */
Entry *module_entry(Module *module, const char *name);

Kernel *module_kernel(Module *module, const char *name);

/* What memory_identify calls their memory. */
extern const char device_variable[];

/* The address of a global on one GPU, where it is made on first use. */
uint64_t module_global(const Module *module, int index, int gpu);

/* A name's place among the module's, or -1. */
int module_function(const Module *module, Token name);
int module_variable(const Module *module, Token name);

/* The space that a word such as ".shared" declares, or SPACE_GENERIC. */
Space declared_space(Token word);

/* Reads a declaration from after its space to before its ',', ')' or ';'. */
Variable parse_variable(Lexer *lexer, Space space);

/* A line for a location and each call that inlined it, in a buffer that the next call reuses. */
const char *describe_source(const Kernel *kernel, int location);

/* "'ld.u32' in kernel k" and its source lines, in a buffer that the next call reuses. */
const char *describe_instruction(const Instruction *in);

#endif
