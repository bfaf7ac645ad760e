#include "tests/sim/ptx/module.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/memory/memory.h"
#include "tests/sim/ptx/decode.h"

#define BUILD_ADVICE "build with --no-compress -gencode arch=compute_%d,code=compute_%d"

/* The container that nvcc embeds: a header, then images that each have their own. */
typedef struct {
  uint32_t magic;
  uint16_t version, header_bytes;
  uint64_t bytes;
} FatHeader;

typedef struct {
  uint16_t kind, version;
  uint32_t header_bytes;
  uint64_t bytes;
  uint32_t compressed_bytes, unused[2], arch;
} ImageHeader;

enum { IMAGE_PTX = 1 };

const char device_variable[] = "a __device__ variable";

/* The newest PTX that the simulated GPU could run. */
static const char *find_ptx(const char *fat_binary, const char *kernel) {
  FatHeader fat;
  memcpy(&fat, fat_binary, sizeof fat);
  if (fat.magic != 0xBA55ED50U) stop("the program's fat binary has an unknown format");

  int arch = (int)options()->arch;
  const char *at = fat_binary + fat.header_bytes, *end = at + fat.bytes, *text = NULL;
  ImageHeader image, best = {0};
  for (; at < end; at += image.header_bytes + image.bytes) {
    memcpy(&image, at, sizeof image);
    if (image.kind != IMAGE_PTX || image.arch > (uint32_t)arch || image.arch < best.arch) continue;
    best = image;
    text = at + image.header_bytes;
  }
  if (text == NULL) stop("kernel %s has no PTX for sm_%d: " BUILD_ADVICE, kernel, arch, arch, arch);
  if (best.compressed_bytes != 0) {
    stop("the PTX of kernel %s is compressed: " BUILD_ADVICE, kernel, arch, arch);
  }
  char *copy = allocate(best.bytes + 1);
  return memcpy(copy, text, best.bytes);
}

Space declared_space(Token word) {
  static const char *const names[] = {[SPACE_GLOBAL] = ".global",
                                      [SPACE_CONST] = ".const",
                                      [SPACE_SHARED] = ".shared",
                                      [SPACE_LOCAL] = ".local",
                                      [SPACE_PARAM] = ".param"};
  for (int space = SPACE_GLOBAL; space <= SPACE_PARAM; space++) {
    if (token_is(word, names[space])) return (Space)space;
  }
  return SPACE_GENERIC;
}

Variable parse_variable(Lexer *lexer, Space space) {
  Variable variable = {.space = space};
  if (lexer_accept(lexer, ".align")) variable.alignment = lexer_number(lexer);
  Token word = lexer_word(lexer);
  Type type = type_named(word.text + 1, word.length - 1);
  if (type.kind <= KIND_PRED) lexer_reject(word, "unsupported in a declaration:");
  variable.element_bytes = type_bytes(type);
  variable.bytes = (uint64_t)variable.element_bytes;
  if (variable.alignment == 0) variable.alignment = variable.bytes;
  if (variable.alignment > 65536) lexer_reject(word, "unsupported alignment for");

  if (lexer_accept(lexer, ".ptr")) { /* hints about what it points to */
    if (declared_space(lexer->token) != SPACE_GENERIC) lexer_next(lexer);
    if (lexer_accept(lexer, ".align")) lexer_number(lexer);
  }
  variable.name = lexer_word(lexer);
  for (; lexer_accept(lexer, "["); lexer_expect(lexer, "]")) {
    variable.dynamic = token_is(lexer->token, "]");
    uint64_t length = variable.dynamic ? 0 : lexer_number(lexer);
    if (length > GPU_BYTES / (variable.bytes + 1))
      lexer_reject(variable.name, "no GPU has room for");
    variable.bytes *= length;
  }
  variable.initialised = lexer_accept(lexer, "=");
  variable.initialiser = *lexer;
  return variable;
}

/* Skips to after the ';' or the closing brace that ends a declaration. Returns whether it had a
 * body. */
static bool skip_declaration(Lexer *lexer) {
  for (int depth = 0;;) {
    Token token = lexer->token;
    if (token.kind == TOKEN_END) lexer_reject(token, "a declaration is cut off by");
    depth += (*token.text == '{') - (*token.text == '}');
    if (depth == 0 && (*token.text == '}' || *token.text == ';')) break;
    lexer_skip_words(lexer);
  }
  return token_is(lexer_next(lexer), "}");
}

int module_function(const Module *module, Token name) {
  int index = module->function_count - 1;
  while (index >= 0 && !tokens_match(module->functions[index].name, name)) index--;
  return index;
}

int module_variable(const Module *module, Token name) {
  int index = module->variable_count - 1;
  while (index >= 0 && !tokens_match(module->variables[index].name, name)) index--;
  return index;
}

static void index_function(Module *module, Lexer *lexer) {
  DeviceFunction function = {.start = *lexer};
  if (lexer_accept(lexer, "(")) { /* its result */
    while (lexer->token.kind != TOKEN_END && !token_is(lexer_next(lexer), ")")) continue;
  }
  function.name = lexer_word(lexer);
  function.defined = skip_declaration(lexer);
  int known = module_function(module, function.name);
  if (known < 0) *APPEND(module->functions, module->function_count) = function;
  if (known >= 0 && function.defined) module->functions[known] = function;
}

static void index_module(Module *module, const char *text) {
  for (Lexer lexer = lexer_start(text); lexer.token.kind != TOKEN_END;) {
    Token word = lexer_next(&lexer);
    if (token_is(word, ".version") || token_is(word, ".address_size")) {
      lexer_skip_line(&lexer, word.line);
    } else if (token_is(word, ".target")) {
      const char *name = lexer.token.text;
      if (strncmp(name, "sm_", 3) == 0) module->target = strtoull(name + 3, NULL, 10);
      lexer_skip_line(&lexer, word.line);
    } else if (token_is(word, ".file")) {
      SourceFile *file = APPEND(module->files, module->file_count);
      file->number = (int)lexer_number(&lexer);
      file->path = lexer_next(&lexer);
      lexer_skip_line(&lexer, word.line);
    } else if (token_is(word, ".entry")) {
      Entry *entry = APPEND(module->entries, module->entry_count);
      entry->name = lexer_word(&lexer);
      entry->start = lexer;
      skip_declaration(&lexer);
    } else if (declared_space(word) != SPACE_GENERIC) {
      Variable variable = parse_variable(&lexer, declared_space(word));
      *APPEND(module->variables, module->variable_count) = variable;
      skip_declaration(&lexer);
    } else if (token_is(word, ".func")) {
      index_function(module, &lexer);
    } else if (token_is(word, ".section") || token_is(word, ".pragma")) {
      skip_declaration(&lexer);
    } else if (!token_is(word, ".visible") && !token_is(word, ".extern") &&
               !token_is(word, ".weak") && !token_is(word, ";")) {
      lexer_reject(word, "unsupported directive");
    }
  }
  module->indexed = true;
}

Module *module_from_ptx(const char *text) {
  Module *module = allocate(sizeof *module);
  size_t bytes = strlen(text) + 1;
  index_module(module, memcpy(allocate(bytes), text, bytes));
  return module;
}

Entry *module_entry(Module *module, const char *name) {
  if (!module->indexed) index_module(module, find_ptx(module->fat_binary, name));
  for (int i = 0; i < module->entry_count; i++) {
    if (token_is(module->entries[i].name, name)) return &module->entries[i];
  }
  return NULL;
}

Kernel *module_kernel(Module *module, const char *name) {
  Entry *entry = module_entry(module, name);
  if (entry == NULL) stop("the program's PTX has no kernel %s", name);
  if (entry->kernel == NULL) entry->kernel = parse_kernel(module, entry->name, entry->start);
  return entry->kernel;
}

/* A number, or the address of a function or of a variable plus an offset. */
static uint64_t parse_initial_value(const Module *module, Lexer *lexer, int gpu) {
  if (lexer->token.kind != TOKEN_WORD) return lexer_number(lexer);
  bool generic = lexer_accept(lexer, "generic") && lexer_accept(lexer, "(");
  Token name = lexer_word(lexer);
  if (generic) lexer_expect(lexer, ")");
  int function = module_function(module, name), variable = module_variable(module, name);
  if (function >= 0) return FUNCTION_ADDRESSES + (uint64_t)function;
  if (variable < 0) lexer_reject(name, "unknown or unsupported name");
  uint64_t address = module_global(module, variable, gpu);
  return lexer_accept(lexer, "+") ? address + lexer_number(lexer) : address;
}

uint64_t module_global(const Module *module, int index, int gpu) {
  Variable *variable = &module->variables[index];
  if (variable->address_on == NULL) variable->address_on = allocate(MAX_GPUS * sizeof(uint64_t));
  Home home;
  int holder = 0;
  const char *origin = memory_identify(variable->address_on[gpu], 0, &home, &holder);
  if (origin == device_variable) return variable->address_on[gpu]; /* a reset frees it */

  uint64_t address = memory_allocate_zeroed(gpu, variable->bytes, device_variable);
  if (address == 0) lexer_reject(variable->name, "the GPU has no room for");
  variable->address_on[gpu] = address;
  if (variable->initialised) {
    Lexer lexer = variable->initialiser;
    lexer_accept(&lexer, "{");
    uint64_t at = 0, step = (uint64_t)variable->element_bytes;
    do {
      uint64_t value = parse_initial_value(module, &lexer, gpu);
      if (at + step > variable->bytes) lexer_reject(variable->name, "too many initialisers for");
      memcpy(memory_for_host(address + at, step, "a variable's initialiser"), &value, step);
      at += step;
    } while (lexer_accept(&lexer, ","));
  }
  return address;
}

static Token file_named(const Module *module, int number) {
  for (int i = 0; i < module->file_count; i++) {
    Token path = module->files[i].path;
    if (module->files[i].number != number || path.kind != TOKEN_STRING) continue;
    return (Token){TOKEN_STRING, path.text + 1, path.length - 2, path.line};
  }
  return (Token){TOKEN_STRING, "?", 1, 0};
}

const char *describe_source(const Kernel *kernel, int location) {
  static char text[3072];
  size_t length = 0;
  text[0] = '\0';
  for (int at = location; at >= 0 && length < sizeof text; at = kernel->locations[at].caller) {
    Token path = file_named(kernel->module, kernel->locations[at].file);
    length += (size_t)snprintf(text + length, sizeof text - length, "\n     at %.*s:%d",
                               SPELLING(path), kernel->locations[at].line);
  }
  return text;
}

const char *describe_instruction(const Instruction *in) {
  static char text[4096];
  char line[64] = "";
  if (in->location < 0) {
    snprintf(line, sizeof line, ", PTX line %d (-lineinfo adds the source)", in->spelling.line);
  }
  Token kernel = in->kernel->name;
  if (kernel.length > 512) kernel.length = 512;
  snprintf(text, sizeof text, "'%.*s' in kernel %.*s%s%s", SPELLING(in->spelling), SPELLING(kernel),
           line, describe_source(in->kernel, in->location));
  return text;
}
