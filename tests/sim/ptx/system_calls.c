#include "tests/sim/ptx/system_calls.h"

#include <stdio.h>
#include <stdlib.h>

#include "tests/sim/memory/access.h"

/* One call of vprintf. Its arguments lie in memory, each aligned to its size. */
typedef struct {
  Thread *thread;
  const Instruction *in;
  uint64_t next;
  uint32_t taken;
} Arguments;

static uint64_t parameter(const Thread *thread, const Call *call, int index) {
  uint64_t value = 0;
  Parameter place = call->arguments[index];
  memcpy(&value, thread->local + thread->frame + place.offset, place.bytes < 8 ? place.bytes : 8);
  return value;
}

/* At most `most` characters of a string in the GPU's memory. The caller frees the copy. */
static char *fetch_string(Thread *thread, const Instruction *in, uint64_t address, size_t most) {
  char *text = NULL;
  size_t length = 0;
  do {
    char *next = APPEND(text, length);
    if (length <= most) access_read(thread, in, SPACE_GENERIC, address++, 1, next);
  } while (text[length - 1] != '\0');
  return text;
}

static uint64_t take_argument(Arguments *arguments, size_t bytes) {
  uint64_t value = 0, address = round_up(arguments->next, bytes);
  access_read(arguments->thread, arguments->in, SPACE_GENERIC, address, bytes, &value);
  arguments->next = address + bytes;
  arguments->taken++;
  return value;
}

static int take_count(const char **format, Arguments *arguments) {
  if (**format != '*') return (int)strtol(*format, (char **)format, 10);
  ++*format;
  return (int)take_argument(arguments, 4);
}

/* Prints the conversion that follows a '%', and returns what follows that. */
static const char *print_conversion(const char *format, Arguments *arguments) {
  const char *start = format;
  int flags = (int)strspn(format, "#0- +");
  format += flags;
  int width = take_count(&format, arguments), precision = -1;
  if (*format == '.') {
    format++;
    precision = take_count(&format, arguments);
  }
  const char *size = format;
  format += strspn(format, "hlz");
  char type = *format, spec[32];
  snprintf(spec, sizeof spec, "%%%.*s*.*%.*s%c", flags % 8, start, (int)(format - size) % 3, size,
           type);

  if (type == '%') {
    putchar('%');
  } else if (type == 's' && size == format) {
    uint64_t address = take_argument(arguments, 8);
    size_t most = precision < 0 ? SIZE_MAX : (size_t)precision;
    char *text =
        address == 0 ? NULL : fetch_string(arguments->thread, arguments->in, address, most);
    printf(spec, width, precision, text == NULL ? "(null)" : text);
    free(text);
  } else if (type != '\0' && strchr("eEfFgGaA", type) != NULL) {
    uint64_t bits = take_argument(arguments, 8);
    double value = 0;
    memcpy(&value, &bits, sizeof value);
    printf(spec, width, precision, value);
  } else if (type == '\0' || strchr("cdiouxXp", type) == NULL) {
    stop("printf has no conversion %%%.*s\n  on %s", (int)(format + 1 - start), start,
         describe_thread(arguments->thread, arguments->in));
  } else if (type == 'p' || *size == 'l' || *size == 'z') {
    printf(spec, width, precision, take_argument(arguments, 8));
  } else {
    printf(spec, width, precision, (int)take_argument(arguments, 4));
  }
  return format + 1;
}

/* CUDA's printf returns the number of its arguments. */
static void print(Thread *thread, const Instruction *in, const Call *call) {
  Arguments arguments = {thread, in, parameter(thread, call, 1), 0};
  char *format = fetch_string(thread, in, parameter(thread, call, 0), SIZE_MAX);
  for (const char *at = format; *at != '\0';) {
    if (*at == '%') {
      at = print_conversion(at + 1, &arguments);
    } else {
      putchar(*at++);
    }
  }
  free(format);
  if (call->result.bytes >= sizeof arguments.taken) {
    copy_word(thread->local + thread->frame + call->result.offset, &arguments.taken, 4);
  }
}

void system_call(Thread *thread, const Instruction *in, Token name, const Call *call) {
  if (token_is(name, "vprintf") && call->argument_count == 2) {
    print(thread, in, call);
  } else if (token_is(name, "__assertfail") && call->argument_count == 5) {
    const char *condition = fetch_string(thread, in, parameter(thread, call, 0), SIZE_MAX);
    const char *file = fetch_string(thread, in, parameter(thread, call, 1), SIZE_MAX);
    stop("%s:%u: assertion `%s` failed\n  on %s", file, (unsigned)parameter(thread, call, 2),
         condition, describe_thread(thread, in));
  } else {
    stop("%.*s has no body in the kernel's PTX, and is not simulated\n  on %s", SPELLING(name),
         describe_thread(thread, in));
  }
}
