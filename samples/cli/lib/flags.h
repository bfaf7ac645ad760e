/* Typed flags over getopt_long: `--name value`, `--name=value`, `--name` and `-n value`. The last
 * of a repeated flag counts, and -h is --help.
 *
 *   flag wire = {"--wire", true, NULL};
 *   flag *const known[] = {&wire, NULL};
 *   int choice = 0;
 *   bool ok = flags_parse(argc, argv, known) && flag_choice(&wire, "sentinel|ll", &choice);
 *
 * The flag_ functions leave their result alone if the flag was not given. All log a failure.
 */
#ifndef SAMPLES_CLI_LIB_FLAGS_H
#define SAMPLES_CLI_LIB_FLAGS_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  const char *name;
  bool takes_value;
  const char *text; /* the value, "" for a flag that takes none, or null if it was not given */
} flag;

/* Sets the text of each flag that was given. known ends with a null. One thread at a time. */
bool flags_parse(int argc, char **argv, flag *const *known);

/* The value's position among choices such as "on|off". */
bool flag_choice(const flag *f, const char *choices, int *position);

/* A decimal integer from least to most. */
bool flag_integer(const flag *f, size_t least, size_t most, size_t *value);

/* Up to capacity numbers between commas, each read as a double and then rounded to float. */
bool flag_floats(const flag *f, int capacity, float *values, int *count);

#ifdef __cplusplus
}
#endif

#endif
