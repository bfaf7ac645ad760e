#include "samples/cli/lib/flags.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "samples/cli/lib/log_error.h"

static bool spells(const char *text, size_t length, const char *word) {
  return strlen(word) == length && strncmp(text, word, length) == 0;
}

static flag *find(flag *const *known, const char *name, size_t length) {
  while (*known != NULL && !spells(name, length, (*known)->name)) known++;
  return *known;
}

bool flags_parse(int argc, char **argv, flag *const *known) {
  for (int i = 1; i < argc; i++) {
    const char *word = strcmp(argv[i], "-h") == 0 ? "--help" : argv[i];
    if (word[0] != '-') return log_error("unexpected argument '%s': --help lists the flags", word);
    size_t length = strcspn(word, "=");
    flag *f = find(known, word, length);
    if (f == NULL) return log_error("unknown flag %.*s: --help lists the flags", (int)length, word);

    f->text = "";
    if (word[length] == '=') {
      if (!f->takes_value) return log_error("%s takes no value", f->name);
      f->text = word + length + 1;
    } else if (f->takes_value && i + 1 < argc && strncmp(argv[i + 1], "--", 2) != 0) {
      f->text = argv[++i];
    }
    if (f->takes_value && f->text[0] == '\0') return log_error("%s needs a value", f->name);
  }
  return true;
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
