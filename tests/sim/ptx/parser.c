/* Reads one kernel: its parameters, declarations, labels and instructions. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/ptx/decode.h"
#include "tests/sim/ptx/module.h"

#define MAX_REGISTERS (1U << 20)
#define MAX_VARIABLE_BYTES (UINT64_C(512) * 1024) /* in one space of a kernel */
#define MAX_PARAMETER_BYTES 32764

/* A register, a run of them such as %r<9>, or a variable. */
typedef struct {
  Token name;
  uint32_t operand;
  uint32_t run; /* 0 unless it is a run */
  bool wide;    /* of 128 bits, and so two operands */
} Name;

/* A label, or a jump to one. Each pair of braces is a scope, which may reuse outer names. */
typedef struct {
  Token name;
  int position, scope;
} Label;

typedef struct {
  int outer;
  int names_before;
} Braces;

typedef struct {
  Lexer lexer;
  Kernel *kernel;
  Name *names;
  Label *labels, *jumps;
  Braces *scopes;
  int name_count, label_count, jump_count, scope_count;
  int scope;
  uint32_t virtual_count;
} Parser;

static uint32_t preset(Parser *p, PresetKind kind, uint64_t value) {
  Kernel *kernel = p->kernel;
  for (int i = 0; i < kernel->preset_count; i++) {
    const Preset *known = &kernel->presets[i];
    if (known->kind == kind && known->value == value) return PRESET_BIT | (uint32_t)i;
  }
  *APPEND(kernel->presets, kernel->preset_count) = (Preset){kind, value};
  return PRESET_BIT | (uint32_t)(kernel->preset_count - 1);
}

/* Gives a variable its place in the kernel's parameter, shared or local memory. */
static uint32_t place_variable(Parser *p, const Variable *variable) {
  if (variable->dynamic) return preset(p, PRESET_DYNAMIC_SHARED, 0);
  uint64_t *used = &p->kernel->local_bytes;
  if (variable->space == SPACE_SHARED) used = &p->kernel->shared_bytes;
  if (variable->space == SPACE_PARAM) used = &p->kernel->parameter_bytes;
  uint64_t offset = round_up(*used, variable->alignment);
  *used = offset + variable->bytes;
  uint64_t room = variable->space == SPACE_PARAM ? MAX_PARAMETER_BYTES : MAX_VARIABLE_BYTES;
  if (*used > room) lexer_reject(variable->name, "the kernel has no room for");
  return preset(p, PRESET_VALUE, offset);
}

static void declare_variable(Parser *p, const Variable *variable) {
  Name name = {variable->name, place_variable(p, variable), 0, false};
  *APPEND(p->names, p->name_count) = name;
}

static void parse_registers(Parser *p, Token directive) {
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
    Name name = {lexer_word(&p->lexer), p->virtual_count, 0, wide};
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
  Module *module = p->kernel->module;
  for (int i = 0; i < module->variable_count; i++) {
    const Variable *variable = &module->variables[i];
    if (!tokens_match(variable->name, word)) continue;
    if (variable->space != SPACE_SHARED) return preset(p, PRESET_GLOBAL, (uint64_t)i);

    /* It belongs to the outermost scope, so that every use finds the same place. */
    Name name = {word, place_variable(p, variable), 0, false};
    (void)APPEND(p->names, p->name_count);
    memmove(p->names + 1, p->names, (size_t)(p->name_count - 1) * sizeof name);
    p->names[0] = name;
    for (int s = p->scope; s >= 0; s = p->scopes[s].outer) p->scopes[s].names_before++;
    return name.operand;
  }
  lexer_reject(word, "unknown or unsupported name");
}

static const Name *declaration_of(const Parser *p, Token word, uint32_t *index) {
  for (int i = p->name_count - 1; i >= 0; i--) {
    const Name *name = &p->names[i];
    *index = 0;
    if (name->run == 0 ? tokens_match(name->name, word) : is_in_run(name, word, index)) return name;
  }
  return NULL;
}

static uint32_t look_up(Parser *p, Token word) {
  static const char *const specials[] = {
      "%tid.x",       "%tid.y",       "%tid.z",       "%ntid.x",      "%ntid.y",
      "%ntid.z",      "%ctaid.x",     "%ctaid.y",     "%ctaid.z",     "%nctaid.x",
      "%nctaid.y",    "%nctaid.z",    "%laneid",      "%lanemask_eq", "%lanemask_lt",
      "%lanemask_le", "%lanemask_gt", "%lanemask_ge", "%gridid"};
  uint32_t index = 0;
  const Name *name = declaration_of(p, word, &index);
  if (name != NULL) return name->operand + (index << name->wide);
  for (size_t i = 0; i < COUNT_OF(specials); i++) {
    if (token_is(word, specials[i])) return preset(p, PRESET_SPECIAL, i);
  }
  if (token_is(word, "WARP_SZ")) return preset(p, PRESET_VALUE, 32);
  if (token_is(word, "_")) return p->virtual_count++;
  return module_symbol(p, word);
}

static void parse_scalar(Parser *p, Decoder *d) {
  Instruction *in = d->in;
  if (in->operand_count == MAX_OPERANDS) lexer_reject(in->spelling, "too many operands for");
  if (lexer_accept(&p->lexer, "!")) in->inverted |= 1U << in->operand_count;

  uint32_t operand = 0;
  if (p->lexer.token.kind != TOKEN_WORD) {
    operand = preset(p, PRESET_VALUE, lexer_number(&p->lexer));
  } else if (lexer_accept(&p->lexer, "%globaltimer") || lexer_accept(&p->lexer, "%clock64") ||
             lexer_accept(&p->lexer, "%clock")) {
    d->reads_clock = true;
    operand = preset(p, PRESET_VALUE, 0);
  } else {
    uint32_t index = 0;
    const Name *name = declaration_of(p, p->lexer.token, &index);
    bool wide = name != NULL && name->wide;
    operand = look_up(p, lexer_next(&p->lexer));
    if (wide) in->operand[in->operand_count++] = operand++;
    if (in->operand_count == MAX_OPERANDS) lexer_reject(in->spelling, "too many operands for");
  }
  in->operand[in->operand_count++] = operand;
}

static void parse_operand(Parser *p, Decoder *d) {
  Lexer *lexer = &p->lexer;
  int before = d->in->operand_count;
  if (lexer_accept(lexer, "[")) {
    parse_scalar(p, d);
    if (lexer_accept(lexer, "+")) d->in->offset = (int64_t)lexer_number(lexer);
    lexer_expect(lexer, "]");
  } else if (lexer_accept(lexer, "{")) {
    do parse_scalar(p, d);
    while (lexer_accept(lexer, ","));
    lexer_expect(lexer, "}");
  } else {
    do parse_scalar(p, d);
    while (lexer_accept(lexer, "|"));
  }
  d->group_size[d->group_count++] = d->in->operand_count - before;
}

static Instruction *add_instruction(Parser *p, Token spelling) {
  uint32_t always = preset(p, PRESET_VALUE, 1);
  Instruction *in = APPEND(p->kernel->code, p->kernel->length);
  in->guard = always;
  in->spelling = spelling;
  in->location = p->kernel->location_count - 1;
  return in;
}

static void parse_instruction(Parser *p, Token first) {
  Instruction *in = add_instruction(p, first);
  if (token_is(first, "@")) {
    in->skip_on = lexer_accept(&p->lexer, "!");
    in->guard = look_up(p, lexer_word(&p->lexer));
    in->spelling = lexer_word(&p->lexer);
  }

  Decoder d = decode_begin(p->kernel, in);
  if (token_is(d.opcode, "bra")) {
    Label jump = {lexer_word(&p->lexer), p->kernel->length - 1, p->scope};
    *APPEND(p->jumps, p->jump_count) = jump;
  } else if (!token_is(p->lexer.token, ";")) {
    do parse_operand(p, &d);
    while (lexer_accept(&p->lexer, ","));
  }
  lexer_expect(&p->lexer, ";");
  in->only_computes = d.is_arithmetic && !d.reads_clock && !token_is(first, "@");
  decode_finish(&d);
}

static Location parse_position(Lexer *lexer) {
  Location location = {.caller = -1};
  location.file = (int)lexer_number(lexer);
  location.line = (int)lexer_number(lexer);
  location.column = (int)lexer_number(lexer);
  return location;
}

/* An inlined line names its call by position, and the latest .loc there tells who called that. */
static void parse_location(Parser *p, Token directive) {
  Kernel *kernel = p->kernel;
  Location location = parse_position(&p->lexer);
  while (p->lexer.token.kind != TOKEN_END && p->lexer.token.line == directive.line) {
    if (!token_is(lexer_next(&p->lexer), "inlined_at")) continue;
    Location call = parse_position(&p->lexer);
    for (location.caller = kernel->location_count - 1; location.caller >= 0; location.caller--) {
      const Location *known = &kernel->locations[location.caller];
      if (known->file == call.file && known->line == call.line && known->column == call.column)
        break;
    }
  }
  *APPEND(kernel->locations, kernel->location_count) = location;
}

static void parse_directive(Parser *p, Token word) {
  Space space = declared_space(word);
  if (token_is(word, ".reg") || strncmp(word.text, ".reg.", strlen(".reg.")) == 0) {
    parse_registers(p, word);
  } else if (token_is(word, ".loc")) {
    parse_location(p, word);
  } else if (token_is(word, ".pragma")) {
    while (p->lexer.token.kind != TOKEN_END && !token_is(lexer_next(&p->lexer), ";")) continue;
  } else if (space == SPACE_SHARED || space == SPACE_LOCAL) {
    Variable variable = parse_variable(&p->lexer, space);
    declare_variable(p, &variable);
    lexer_expect(&p->lexer, ";");
  } else if (space == SPACE_PARAM) {
    stop(
        "kernel %.*s uses 'call', which is not simulated: avoid printf, assert, -G and "
        "__noinline__",
        SPELLING(p->kernel->name));
  } else {
    lexer_reject(word, "unsupported directive");
  }
}

static void parse_body(Parser *p) {
  do {
    Token token = lexer_next(&p->lexer);
    if (token_is(token, "{")) {
      *APPEND(p->scopes, p->scope_count) = (Braces){p->scope, p->name_count};
      p->scope = p->scope_count - 1;
    } else if (p->scope < 0) {
      lexer_reject(token, "unsupported before a kernel's body:");
    } else if (token_is(token, "}")) {
      p->name_count = p->scopes[p->scope].names_before;
      p->scope = p->scopes[p->scope].outer;
    } else if (token.kind == TOKEN_WORD && lexer_accept(&p->lexer, ":")) {
      *APPEND(p->labels, p->label_count) = (Label){token, p->kernel->length, p->scope};
    } else if (token.kind == TOKEN_WORD && token.text[0] == '.') {
      parse_directive(p, token);
    } else if (token.kind == TOKEN_WORD || token_is(token, "@")) {
      parse_instruction(p, token);
    } else if (!token_is(token, ";")) {
      lexer_reject(token, "expected an instruction before");
    }
  } while (p->scope >= 0);

  Token ret = {TOKEN_WORD, "ret", 3, p->lexer.line}; /* a body may end without one */
  Decoder d = decode_begin(p->kernel, add_instruction(p, ret));
  decode_finish(&d);
}

static void parse_signature(Parser *p) {
  Lexer *lexer = &p->lexer;
  lexer_expect(lexer, "(");
  while (!lexer_accept(lexer, ")")) {
    lexer_expect(lexer, ".param");
    Variable variable = parse_variable(lexer, SPACE_PARAM);
    declare_variable(p, &variable);
    Parameter parameter = {p->kernel->parameter_bytes - variable.bytes, variable.bytes};
    *APPEND(p->kernel->parameters, p->kernel->parameter_count) = parameter;
    lexer_accept(lexer, ",");
  }

  for (;;) {
    if (lexer_accept(lexer, ".maxntid")) {
      p->kernel->max_threads = 1;
      do p->kernel->max_threads *= (uint32_t)lexer_number(lexer);
      while (lexer_accept(lexer, ","));
    } else if (lexer_accept(lexer, ".minnctapersm") || lexer_accept(lexer, ".maxnreg")) {
      lexer_number(lexer);
    } else {
      return;
    }
  }
}

static int find_label(const Parser *p, const Label *jump) {
  for (int scope = jump->scope; scope >= 0; scope = p->scopes[scope].outer) {
    for (int i = 0; i < p->label_count; i++) {
      const Label *label = &p->labels[i];
      if (label->scope == scope && tokens_match(label->name, jump->name)) return label->position;
    }
  }
  lexer_reject(jump->name, "unknown label");
}

Kernel *parse_kernel(Module *module, Token name, Lexer lexer) {
  Kernel *kernel = allocate(sizeof *kernel);
  *kernel = (Kernel){.module = module, .name = name, .max_threads = 1024};
  Parser p = {.lexer = lexer, .kernel = kernel, .scope = -1};
  parse_signature(&p);
  parse_body(&p);
  for (int i = 0; i < p.jump_count; i++) {
    kernel->code[p.jumps[i].position].offset = find_label(&p, &p.jumps[i]);
  }
  assign_registers(kernel, p.virtual_count);
  free(p.names);
  free(p.labels);
  free(p.jumps);
  free(p.scopes);
  return kernel;
}
