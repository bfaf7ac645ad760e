#include "tests/sim/ptx/decode.h"

#include <string.h>

#include "tests/sim/ptx/module.h"

Type type_named(const char *text, int length) {
  static const struct {
    const char *name;
    Type type;
  } types[] = {
      {"pred", {KIND_PRED, 1, 1}},      {"b8", {KIND_BITS, 8, 1}},
      {"b16", {KIND_BITS, 16, 1}},      {"b32", {KIND_BITS, 32, 1}},
      {"b64", {KIND_BITS, 64, 1}},      {"u8", {KIND_UNSIGNED, 8, 1}},
      {"u16", {KIND_UNSIGNED, 16, 1}},  {"u32", {KIND_UNSIGNED, 32, 1}},
      {"u64", {KIND_UNSIGNED, 64, 1}},  {"s8", {KIND_SIGNED, 8, 1}},
      {"s16", {KIND_SIGNED, 16, 1}},    {"s32", {KIND_SIGNED, 32, 1}},
      {"s64", {KIND_SIGNED, 64, 1}},    {"f16", {KIND_FLOAT, 16, 1}},
      {"f16x2", {KIND_FLOAT, 16, 2}},   {"bf16", {KIND_BFLOAT, 16, 1}},
      {"bf16x2", {KIND_BFLOAT, 16, 2}}, {"f32", {KIND_FLOAT, 32, 1}},
      {"f64", {KIND_FLOAT, 64, 1}},
  };
  Token word = {.text = text, .length = length};
  for (size_t i = 0; i < COUNT_OF(types); i++) {
    if (token_is(word, types[i].name)) return types[i].type;
  }
  return (Type){KIND_NONE, 0, 0};
}

void decode_reject(const Decoder *d, const char *problem) {
  stop("%s: %s", problem, describe_instruction(d->in));
}

Decoder decode_begin(Instruction *in) {
  static const Opcode *const tables[] = {integer_opcodes, multiword_opcodes, float_opcodes,
                                         compare_opcodes, convert_opcodes,   memory_opcodes,
                                         async_opcodes,   control_opcodes,   barrier_opcodes,
                                         warp_opcodes,    matrix_opcodes};
  bool is_arithmetic = true; /* up to the memory instructions */
  Decoder d = {.in = in};
  const char *at = in->spelling.text, *end = at + in->spelling.length;
  for (const char *dot = NULL; at < end; at = dot + 1) {
    dot = memchr(at, '.', (size_t)(end - at));
    if (dot == NULL) dot = end;
    Token part = {TOKEN_WORD, at, (int)(dot - at), in->spelling.line};
    if (d.modifier_count == MAX_MODIFIERS) decode_reject(&d, "too many modifiers");
    *(at == in->spelling.text ? &d.opcode : &d.modifier[d.modifier_count++]) = part;
    Type type = type_named(part.text, part.length);
    if (type.kind != KIND_NONE) d.last_type = type;
  }

  for (size_t t = 0; t < COUNT_OF(tables); t++) {
    is_arithmetic &= tables[t] != memory_opcodes;
    for (d.entry = tables[t]; d.entry->name != NULL; d.entry++) {
      bool fits = d.entry->kinds == 0 || (d.entry->kinds >> d.last_type.kind & 1);
      if (!fits || !token_is(d.opcode, d.entry->name)) continue;
      in->is_arithmetic = is_arithmetic;
      return d;
    }
  }
  decode_reject(&d, "unsupported instruction");
}

void decode_finish(Decoder *d) {
  d->in->operation = (uint8_t)d->entry->operation;
  d->entry->decode(d);
  for (int i = 0; i < d->modifier_count; i++) {
    if (d->modifier[i].length == 0) continue;
    stop("unsupported modifier .%.*s: %s", SPELLING(d->modifier[i]), describe_instruction(d->in));
  }
  if (d->reads_clock) decode_reject(d, "only mov may read a clock");
  for (int k = 0; k < d->in->results; k++) {
    if (d->in->operand[k] & PRESET_BIT) decode_reject(d, "the result is not a register");
  }
}

int take_one_of(Decoder *d, const char *names) {
  for (int index = 0; *names != '\0'; index++) {
    Token name = {.text = names, .length = (int)strcspn(names, " ")};
    for (int i = 0; i < d->modifier_count; i++) {
      if (!tokens_match(d->modifier[i], name)) continue;
      d->modifier[i].length = 0;
      return index;
    }
    names += name.length + (names[name.length] == ' ');
  }
  return -1;
}

bool take(Decoder *d, const char *names) { return take_one_of(d, names) >= 0; }

bool has_modifier(const Decoder *d, const char *name) {
  Decoder copy = *d;
  return take(&copy, name);
}

void take_l2_hints(Decoder *d) {
  take(d, "L2::64B L2::128B L2::256B");
  if (!take(d, "L2::cache_hint") || d->group_count == 0) return;
  d->in->operand_count = (uint8_t)(d->in->operand_count - d->group_size[--d->group_count]);
}

Type take_type(Decoder *d) {
  for (int i = 0; i < d->modifier_count; i++) {
    Type type = type_named(d->modifier[i].text, d->modifier[i].length);
    if (type.kind == KIND_NONE) continue;
    d->modifier[i].length = 0;
    return type;
  }
  decode_reject(d, "missing or unsupported type");
}

void take_rounding(Decoder *d) {
  int rounding = take_one_of(d, "rn rz rm rp");
  d->in->rounding = (uint8_t)(rounding < 0 ? ROUND_NEAREST : rounding);
}

void expect_operands(Decoder *d, int count) {
  if (d->group_count != count || d->in->operand_count != count) {
    decode_reject(d, "unsupported operands");
  }
  d->in->results = count > 0;
}

void decode_without_result(Decoder *d, Execute *execute, int operands) {
  expect_operands(d, operands);
  d->in->results = 0;
  d->in->execute = execute;
}
