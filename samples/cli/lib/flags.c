#include "samples/cli/lib/flags.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "samples/cli/lib/log_error.h"

static bool spells(const char *text, size_t length, const char *word) {
  return strlen(word) == length && strncmp(text, word, length) == 0;
}

enum { MAX_FLAGS = 64, FIRST_LONG_CODE = 256 };

static bool is_long(const flag *f) { return f->name[1] == '-'; }

/* What getopt_long returns for known[i]. */
static int code_of(flag *const *known, int i) {
  if (strcmp(known[i]->name, "--help") == 0) return 'h';
  return is_long(known[i]) ? FIRST_LONG_CODE + i : known[i]->name[1];
}

/* Gives a flag the value that getopt_long found for `word`. Unlike getopt_long, it refuses an
 * abbreviation, which a new flag could make ambiguous, and a flag in the place of a value. */
static bool take(flag *const *known, char **argv, const char *word, int result) {
  int code = result == '?' || result == ':' ? optopt : result, i = 0;
  while (known[i] != NULL && code_of(known, i) != code) i++;
  flag *f = known[i];
  size_t length = strcspn(word, "=");
  if (f == NULL || (word[1] == '-' && !spells(word, length, f->name)))
    return log_error("unknown flag %.*s: --help lists the flags", (int)length, word);
  if (result == '?') return log_error("%s takes no value", f->name);

  f->text = "";
  if (!f->takes_value) return true;
  if (result != ':' && optarg != argv[optind - 1]) {
    f->text = optarg + (!is_long(f) && optarg[0] == '=');
  } else if (result != ':' && strncmp(optarg, "--", 2) != 0) {
    f->text = optarg;
  }
  return f->text[0] != '\0' || log_error("%s needs a value", f->name);
}

bool flags_parse(int argc, char **argv, flag *const *known) {
  struct option options[MAX_FLAGS + 1] = {0}, *option = options;
  char letters[2 * MAX_FLAGS + 3] = "+:", *letter = letters + 2; /* in order, and silently */
  for (int i = 0; known[i] != NULL; i++) {
    if (i == MAX_FLAGS) return log_error("a program has at most %d flags", MAX_FLAGS);
    const flag *f = known[i];
    int code = code_of(known, i), value = f->takes_value ? required_argument : no_argument;
    if (is_long(f)) *option++ = (struct option){f->name + 2, value, NULL, code};
    if (code >= FIRST_LONG_CODE) continue;
    *letter++ = (char)code;
    if (f->takes_value) *letter++ = ':';
  }

  optind = 0; /* starts afresh */
  for (int at = 1, result; (result = getopt_long(argc, argv, letters, options, NULL)) != -1;
       at = optind) {
    if (!take(known, argv, argv[at], result)) return false;
  }
  return optind >= argc ||
         log_error("unexpected argument '%s': --help lists the flags", argv[optind]);
}

bool flag_choice(const flag *f, const char *choices, int *position) {
  if (f->text == NULL) return true;
  const char *choice = choices;
  for (int i = 0;; i++) {
    size_t length = strcspn(choice, "|");
    if (spells(choice, length, f->text)) {
      *position = i;
      return true;
    }
    if (choice[length] == '\0')
      return log_error("%s takes %s, not '%s'", f->name, choices, f->text);
    choice += length + 1;
  }
}

bool flag_integer(const flag *f, size_t least, size_t most, size_t *value) {
  if (f->text == NULL) return true;
  char *end = NULL;
  errno = 0;
  unsigned long long read = strtoull(f->text, &end, 10);
  if (errno != 0 || !isdigit((unsigned char)f->text[0]) || *end != '\0' || read < least ||
      read > most) {
    return log_error("%s takes a whole number from %zu to %zu, not '%s'", f->name, least, most,
                     f->text);
  }
  *value = (size_t)read;
  return true;
}

bool flag_floats(const flag *f, int capacity, float *values, int *count) {
  if (f->text == NULL) return true;
  const char *item = f->text;
  for (int i = 0; i < capacity; i++) {
    size_t length = strcspn(item, ",");
    char *end = NULL;
    values[i] = (float)strtod(item, &end);
    if (end == item || end + strspn(end, " ") != item + length) {
      return log_error("%s: '%.*s' is not a number", f->name, (int)length, item);
    }
    if (item[length] == '\0') {
      *count = i + 1;
      return true;
    }
    item += length + 1;
  }
  if (capacity == 1) return log_error("%s takes one number, with a point and no comma", f->name);
  return log_error("%s takes at most %d numbers", f->name, capacity);
}
