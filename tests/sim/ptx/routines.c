/* Reads a kernel's signature, and then every device function that it may call. All go into the
 * kernel's one array of code. */
#include <stdlib.h>

#include "tests/sim/memory/late_loads.h"
#include "tests/sim/ptx/parser.h"

#define RECURSION_BYTES 8192 /* of stack, for each call that may recurse */

/* The kernel's routine for one of the module's functions, which is read later if it is new. */
static int routine_for(Kernel *kernel, int function) {
  for (int i = 1; i < kernel->routine_count; i++) {
    if (kernel->routines[i].function == function) return i;
  }
  *APPEND(kernel->routines, kernel->routine_count) =
      (Routine){.name = kernel->module->functions[function].name, .function = function};
  return kernel->routine_count - 1;
}

static Parameter parse_argument(Parser *p) {
  uint32_t index = 0;
  Token word = lexer_word(&p->lexer);
  const Name *name = declaration_of(p, word, &index);
  if (name == NULL || !name->in_frame) lexer_reject(word, "a call takes .param variables, not");
  return name->place;
}

void parse_call(Parser *p, Decoder *d) {
  Lexer *lexer = &p->lexer;
  Kernel *kernel = p->kernel;
  Call call = {.caller = p->routine, .callee = INDIRECT};
  if (lexer_accept(lexer, "(")) {
    call.result = parse_argument(p);
    lexer_expect(lexer, ")");
    lexer_expect(lexer, ",");
  }
  Token target = lexer_word(lexer);
  int function = module_function(kernel->module, target);
  if (function >= 0) {
    call.callee = routine_for(kernel, function);
  } else {
    d->in->operand[d->in->operand_count++] = look_up(p, target);
    for (int any = 0; any < kernel->module->function_count; any++) routine_for(kernel, any);
  }
  if (lexer_accept(lexer, ",") && lexer_accept(lexer, "(")) {
    for (; !lexer_accept(lexer, ")"); lexer_accept(lexer, ",")) {
      *APPEND(call.arguments, call.argument_count) = parse_argument(p);
    }
    lexer_accept(lexer, ",");
  }
  if (call.callee == INDIRECT) lexer_word(lexer); /* its prototype */
  d->in->offset = kernel->call_count;
  *APPEND(kernel->calls, kernel->call_count) = call;
}

static Parameter parse_parameter(Parser *p) {
  lexer_expect(&p->lexer, ".param");
  Variable variable = parse_variable(&p->lexer, SPACE_PARAM);
  return declare_variable(p, &variable, p->routine != 0).place;
}

static void parse_parameters(Parser *p) {
  if (!lexer_accept(&p->lexer, "(")) return;
  for (; !lexer_accept(&p->lexer, ")"); lexer_accept(&p->lexer, ",")) {
    Parameter parameter = parse_parameter(p);
    Routine *routine = current_routine(p);
    *APPEND(routine->parameters, routine->parameter_count) = parameter;
  }
}

/* Reads up to three extents, and returns their product. */
static uint32_t parse_extents(Lexer *lexer, uint32_t extent[3]) {
  for (int axis = 0; axis < 3; axis++) {
    extent[axis] = axis == 0 || lexer_accept(lexer, ",") ? (uint32_t)lexer_number(lexer) : 1;
  }
  return volume(extent);
}

static void parse_kernel_signature(Parser *p) {
  Lexer *lexer = &p->lexer;
  Kernel *kernel = p->kernel;
  parse_parameters(p);
  for (uint32_t extent[3];;) {
    if (lexer_accept(lexer, ".maxntid") || lexer_accept(lexer, ".reqntid")) {
      kernel->max_threads = parse_extents(lexer, extent);
    } else if (lexer_accept(lexer, ".reqnctapercluster")) {
      parse_extents(lexer, kernel->cluster);
    } else if (lexer_accept(lexer, ".explicitcluster")) {
      kernel->needs_cluster = true;
    } else if (lexer_accept(lexer, ".maxclusterrank")) {
      kernel->max_cluster_blocks = (uint32_t)lexer_number(lexer);
    } else if (lexer_accept(lexer, ".minnctapersm") || lexer_accept(lexer, ".maxnreg")) {
      lexer_number(lexer);
    } else {
      return;
    }
  }
}

static void parse_function_signature(Parser *p) {
  if (lexer_accept(&p->lexer, "(")) {
    Parameter result = parse_parameter(p);
    current_routine(p)->result = result;
    lexer_expect(&p->lexer, ")");
  }
  lexer_word(&p->lexer);
  parse_parameters(p);
  lexer_accept(&p->lexer, ".noreturn");
}

static void parse_routine(Parser p) {
  Kernel *kernel = p.kernel;
  int entry = kernel->length;
  current_routine(&p)->entry = entry;
  current_routine(&p)->alignment = 16;
  (p.routine == 0 ? parse_kernel_signature : parse_function_signature)(&p);
  parse_body(&p);
  int registers = assign_registers(kernel, entry, p.virtual_count);
  current_routine(&p)->registers = registers;
  if (registers > kernel->register_count) kernel->register_count = registers;
  free(p.names);
  free(p.labels);
  free(p.jumps);
  free(p.scopes);
}

/* The stack of a routine and its callees. `known` is 0 for a routine not yet seen. */
static uint64_t stack_bytes(const Kernel *kernel, int routine, uint64_t *known) {
  if (known[routine] != 0) return known[routine];
  known[routine] = RECURSION_BYTES;
  uint64_t deepest = 0;
  for (const Call *call = kernel->calls; call < kernel->calls + kernel->call_count; call++) {
    for (int callee = 1; call->caller == routine && callee < kernel->routine_count; callee++) {
      if (call->callee != callee && call->callee != INDIRECT) continue;
      uint64_t bytes = stack_bytes(kernel, callee, known) + kernel->routines[callee].alignment;
      if (bytes > deepest) deepest = bytes;
    }
  }
  return known[routine] = kernel->routines[routine].frame_bytes + deepest;
}

static const Kernel *parsing;

static const char *describe_latest_line(void) {
  return describe_source(parsing, parsing->location_count - 1);
}

Kernel *parse_kernel(Module *module, Token name, Lexer lexer) {
  Kernel *kernel = allocate(sizeof *kernel);
  *kernel = (Kernel){.module = module, .name = name, .max_threads = 1024};
  APPEND(kernel->routines, kernel->routine_count)->name = name;
  uint32_t *shared = allocate((size_t)module->variable_count * sizeof *shared);
  parsing = kernel;
  lexer_context = describe_latest_line;
  for (int i = 0; i < kernel->routine_count; i++) {
    if (i > 0 && !module->functions[kernel->routines[i].function].defined) continue;
    if (i > 0) lexer = module->functions[kernel->routines[i].function].start;
    parse_routine((Parser){lexer, kernel, i, shared, .scope = -1});
  }
  lexer_context = NULL;
  free(shared);

  uint64_t *known = allocate((size_t)kernel->routine_count * sizeof *known);
  kernel->local_bytes = stack_bytes(kernel, 0, known);
  free(known);
  if (kernel->local_bytes > MAX_VARIABLE_BYTES) lexer_reject(name, "no room for the stack of");
  place_presets(kernel);
  late_loads_mark(kernel);
  return kernel;
}
