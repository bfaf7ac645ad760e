#include "samples/cli/lib/log_error.h"

#include <stdarg.h>
#include <stdio.h>

bool log_error(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)fputs("error: ", stderr);
  (void)vfprintf(stderr, format, arguments);
  (void)fputc('\n', stderr);
  va_end(arguments);
  return false;
}
