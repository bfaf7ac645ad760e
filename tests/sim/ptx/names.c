/* A routine's registers and variables, and the symbols that it takes from its module. */
#include <ctype.h>
#include <string.h>

#include "tests/sim/machine/specials.h"
#include "tests/sim/ptx/calls.h"
#include "tests/sim/ptx/parser.h"

#define MAX_REGISTERS (1U << 20)
#define MAX_PARAMETER_BYTES 32764

uint32_t preset(Parser *p, PresetKind kind, uint64_t value) {
  Kernel *kernel = p->kernel;
  for (int i = 0; i < kernel->preset_count; i++) {
    const Preset *known = &kernel->presets[i];
    if (known->kind == kind && known->value == value) return PRESET_BIT | (uint32_t)i;
  }
  *APPEND(kernel->presets, kernel->preset_count) = (Preset){kind, value};
  return PRESET_BIT | (uint32_t)(kernel->preset_count - 1);
}

/* Gives a variable its place after the `used` bytes of a space. */
static Parameter place_variable(const Variable *variable, uint64_t *used, uint64_t room) {
  Parameter place = {round_up(*used, variable->alignment), variable->bytes};
  *used = place.offset + place.bytes;
  if (*used > room) lexer_reject(variable->name, "the kernel has no room for");
  return place;
}

static uint32_t place_shared(Parser *p, const Variable *variable) {
  if (variable->dynamic) return preset(p, PRESET_DYNAMIC_SHARED, 0);
  Parameter place = place_variable(variable, &p->kernel->shared_bytes, MAX_VARIABLE_BYTES);
  return preset(p, PRESET_VALUE, place.offset);
}

/* The kernel's own frame is the first. A function's moves, so its addresses are registers. */
static uint32_t frame_address(Parser *p, Token name, uint64_t offset) {
  if (p->routine == 0) return preset(p, PRESET_VALUE, offset);
  Instruction *in = add_instruction(p, name);
  in->execute = run_frame_address;
  in->is_arithmetic = in->only_computes = true;
  in->results = in->operand_count = 1;
  in->offset = (int64_t)offset;
  return in->operand[0] = p->virtual_count++;
}

Name declare_variable(Parser *p, const Variable *variable, bool in_frame) {
  Name name = {.name = variable->name, .in_frame = in_frame};
  Routine *routine = current_routine(p);
  if (in_frame) {
    name.place = place_variable(variable, &routine->frame_bytes, MAX_VARIABLE_BYTES);
    name.operand = frame_address(p, name.name, name.place.offset);
    if (variable->alignment > routine->alignment) routine->alignment = variable->alignment;
  } else if (variable->space == SPACE_SHARED) {
    name.operand = place_shared(p, variable);
  } else {
    name.place = place_variable(variable, &p->kernel->parameter_bytes, MAX_PARAMETER_BYTES);
    name.operand = preset(p, PRESET_VALUE, name.place.offset);
  }
  return *APPEND(p->names, p->name_count) = name;
}

void parse_registers(Parser *p, Token directive) {
  Token type = directive; /* inline assembly may write ".reg.b32" */
  if (token_is(directive, ".reg")) {
    type = lexer_word(&p->lexer);
  } else {
    type.text += strlen(".reg");
    type.length -= (int)strlen(".reg");
  }
  bool wide = token_is(type, ".b128");
  if (!wide && type_named(type.text + 1, type.length - 1).kind == KIND_NONE) {
    lexer_reject(type, "unsupported register type");
  }
  do {
    Name name = {.name = lexer_word(&p->lexer), .operand = p->virtual_count, .wide = wide};
    name.is_predicate = token_is(type, ".pred");
    if (lexer_accept(&p->lexer, "<")) {
      uint64_t run = lexer_number(&p->lexer);
      if (run + p->virtual_count > MAX_REGISTERS || run > MAX_REGISTERS)
        lexer_reject(name.name, "too many registers in");
      name.run = (uint32_t)run;
      lexer_expect(&p->lexer, ">");
    }
    p->virtual_count += (name.run == 0 ? 1 : name.run) << wide;
    *APPEND(p->names, p->name_count) = name;
  } while (lexer_accept(&p->lexer, ","));
  lexer_expect(&p->lexer, ";");
}

static bool is_in_run(const Name *name, Token word, uint32_t *index) {
  if (word.length <= name->name.length) return false;
  if (memcmp(word.text, name->name.text, (size_t)name->name.length) != 0) return false;
  *index = 0;
  for (int i = name->name.length; i < word.length; i++) {
    if (!isdigit((unsigned char)word.text[i])) return false;
    *index = *index * 10 + (uint32_t)(word.text[i] - '0');
  }
  return *index < name->run;
}

static uint32_t module_symbol(Parser *p, Token word) {
  const Module *module = p->kernel->module;
  int function = module_function(module, word), index = module_variable(module, word);
  if (function >= 0) return preset(p, PRESET_VALUE, FUNCTION_ADDRESSES + (uint64_t)function);
  if (index < 0) lexer_reject(word, "unknown or unsupported name");
  const Variable *variable = &module->variables[index];
  if (variable->space != SPACE_SHARED) return preset(p, PRESET_GLOBAL, (uint64_t)index);
  if (p->module_shared[index] == 0) p->module_shared[index] = place_shared(p, variable);
  return p->module_shared[index];
}

const Name *declaration_of(const Parser *p, Token word, uint32_t *index) {
  for (int i = p->name_count - 1; i >= 0; i--) {
    const Name *name = &p->names[i];
    *index = 0;
    if (name->run == 0 ? tokens_match(name->name, word) : is_in_run(name, word, index)) return name;
  }
  return NULL;
}

uint32_t look_up(Parser *p, Token word) {
  uint32_t index = 0;
  const Name *name = declaration_of(p, word, &index);
  if (name != NULL) return name->operand + (index << name->wide);
  int special = special_named(word);
  if (special >= 0) return preset(p, PRESET_SPECIAL, (uint64_t)special);
  if (token_is(word, "WARP_SZ")) return preset(p, PRESET_VALUE, 32);
  if (token_is(word, "_")) return p->virtual_count++;
  return module_symbol(p, word);
}
