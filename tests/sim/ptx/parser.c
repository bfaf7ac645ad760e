/* Reads a routine's body: its labels, directives and instructions. */
#include "tests/sim/ptx/parser.h"

#include <stdlib.h>
#include <string.h>

#include "tests/sim/ptx/floats.h"

/* A literal such as 0.5, in the instruction's precision. */
static uint64_t decimal_bits(Token token, Type type) {
  char *end = NULL;
  double value = strtod(token.text, &end);
  if (end != token.text + token.length) lexer_reject(token, "unsupported literal");
  return float_bits(value, (Type){KIND_FLOAT, type.bits == 64 ? 64 : 32, 1}, false);
}

static bool is_decimal(Token token) {
  return token.kind == TOKEN_NUMBER && memchr(token.text, '.', (size_t)token.length) != NULL;
}

/* Takes the name of a clock, and notes which of its bits are read. */
static bool accept_clock(Lexer *lexer, Decoder *d) {
  static const char *const clocks[] = {"%clock_hi", "%globaltimer_hi", "%clock",
                                       "%clock64",  "%globaltimer",    "%globaltimer_lo"};
  for (size_t i = 0; i < COUNT_OF(clocks); i++) {
    if (!lexer_accept(lexer, clocks[i])) continue;
    d->in->variant = i < 2 ? 32 : 0;
    return d->reads_clock = true;
  }
  return false;
}

static void parse_scalar(Parser *p, Decoder *d) {
  Instruction *in = d->in;
  if (in->operand_count == MAX_OPERANDS) lexer_reject(in->spelling, "too many operands for");
  if (lexer_accept(&p->lexer, "!")) in->inverted |= 1U << in->operand_count;

  uint32_t operand = 0;
  if (is_decimal(p->lexer.token)) {
    operand = preset(p, PRESET_VALUE, decimal_bits(lexer_next(&p->lexer), d->last_type));
  } else if (p->lexer.token.kind != TOKEN_WORD) {
    operand = preset(p, PRESET_VALUE, lexer_number(&p->lexer));
  } else if (accept_clock(&p->lexer, d)) {
    operand = preset(p, PRESET_VALUE, 0);
  } else {
    uint32_t index = 0;
    const Name *name = declaration_of(p, p->lexer.token, &index);
    bool wide = name != NULL && name->wide;
    if (name != NULL && name->is_predicate) d->predicates |= 1U << in->operand_count;
    if (name != NULL && name->in_frame) d->parameters_in_frame = true;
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
    int64_t *offset = d->addresses++ == 0 ? &d->in->offset : &d->in->source_offset;
    if (lexer_accept(lexer, "+")) *offset = (int64_t)lexer_number(lexer);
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

Instruction *add_instruction(Parser *p, Token spelling) {
  uint32_t always = preset(p, PRESET_VALUE, 1);
  Instruction *in = APPEND(p->kernel->code, p->kernel->length);
  in->guard = always;
  in->kernel = p->kernel;
  in->spelling = spelling;
  in->location = p->kernel->location_count - 1;
  return in;
}

static const Label *find_label(const Parser *p, Token name, int innermost) {
  for (int scope = innermost; scope >= 0; scope = p->scopes[scope].outer) {
    for (const Label *label = p->labels; label < p->labels + p->label_count; label++) {
      if (label->scope == scope && tokens_match(label->name, name)) return label;
    }
  }
  lexer_reject(name, "unknown label");
}

/* The latest instruction jumps to the label that the lexer gives. */
static void add_jump(Parser *p, Lexer *lexer) {
  Label jump = {.name = lexer_word(lexer), .position = p->kernel->length - 1, .scope = p->scope};
  *APPEND(p->jumps, p->jump_count) = jump;
}

/* An instruction without operands that the text does not have. */
static Instruction *add_implied(Parser *p, const char *opcode) {
  Token spelling = {TOKEN_WORD, opcode, (int)strlen(opcode), p->lexer.token.line};
  Decoder d = decode_begin(add_instruction(p, spelling));
  d.in_function = p->routine != 0;
  decode_finish(&d);
  return d.in;
}

/* Follows a brx.idx with a jump to each of its targets. */
static void add_table(Parser *p, Token name) {
  int branch = p->kernel->length - 1;
  Lexer targets = find_label(p, name, p->scope)->rest;
  lexer_expect(&targets, ".branchtargets");
  do {
    add_implied(p, "bra")->in_table = true;
    add_jump(p, &targets);
  } while (lexer_accept(&targets, ","));
  p->kernel->code[branch].offset = p->kernel->length - 1 - branch;
}

static void parse_instruction(Parser *p, Token first) {
  Instruction *in = add_instruction(p, first);
  if (token_is(first, "@")) {
    in->skip_on = lexer_accept(&p->lexer, "!");
    in->guard = look_up(p, lexer_word(&p->lexer));
    in->spelling = lexer_word(&p->lexer);
  }

  Decoder d = decode_begin(in);
  d.in_function = d.parameters_in_frame = p->routine != 0;
  Token table = {0};
  if (token_is(d.opcode, "bra")) {
    add_jump(p, &p->lexer);
  } else if (token_is(d.opcode, "brx")) {
    parse_operand(p, &d);
    lexer_expect(&p->lexer, ",");
    table = lexer_word(&p->lexer);
  } else if (token_is(d.opcode, "call")) {
    parse_call(p, &d);
  } else if (!token_is(p->lexer.token, ";")) {
    do parse_operand(p, &d);
    while (lexer_accept(&p->lexer, ","));
  }
  lexer_expect(&p->lexer, ";");
  bool steady = !d.reads_clock && !token_is(first, "@");
  decode_finish(&d);
  in->only_computes = in->is_arithmetic && steady;
  if (table.text != NULL) add_table(p, table);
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
  } else if (token_is(word, ".pragma") || token_is(word, ".callprototype") ||
             token_is(word, ".branchtargets")) {
    while (p->lexer.token.kind != TOKEN_END && !token_is(lexer_next(&p->lexer), ";")) continue;
  } else if (space >= SPACE_SHARED) {
    Variable variable = parse_variable(&p->lexer, space);
    declare_variable(p, &variable, space != SPACE_SHARED);
    lexer_expect(&p->lexer, ";");
  } else {
    lexer_reject(word, "unsupported directive");
  }
}

void parse_body(Parser *p) {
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
      *APPEND(p->labels, p->label_count) = (Label){token, p->kernel->length, p->scope, p->lexer};
    } else if (token.kind == TOKEN_WORD && token.text[0] == '.') {
      parse_directive(p, token);
    } else if (token.kind == TOKEN_WORD || token_is(token, "@")) {
      parse_instruction(p, token);
    } else if (!token_is(token, ";")) {
      lexer_reject(token, "expected an instruction before");
    }
  } while (p->scope >= 0);

  add_implied(p, "ret"); /* a body may end without one */
  for (const Label *jump = p->jumps; jump < p->jumps + p->jump_count; jump++) {
    p->kernel->code[jump->position].offset = find_label(p, jump->name, jump->scope)->position;
  }
}
