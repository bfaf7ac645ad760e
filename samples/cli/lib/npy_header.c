#include "samples/cli/lib/npy_header.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "samples/cli/lib/log_error.h"

#define LITTLE_ENDIAN_HOST (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)
#define SPACE " \t\r\n"

enum { STRING_BYTES = 32 };

typedef struct {
  const char *at;
  const char *path;
  bool widens;
} parser;

static bool malformed(const parser *p, const char *expected) {
  return log_error("%s has a malformed .npy header: expected %s", p->path, expected);
}

/* Skips space, and then token if it comes next. */
static bool take(parser *p, const char *token) {
  p->at += strspn(p->at, SPACE);
  if (strncmp(p->at, token, strlen(token)) != 0) return false;
  p->at += strlen(token);
  return true;
}

static bool take_string(parser *p, char string[STRING_BYTES]) {
  if (!take(p, "'") && !take(p, "\"")) return false;
  char quote = p->at[-1];
  size_t length = 0;
  while (length < STRING_BYTES - 1 && p->at[length] != quote &&
         isprint((unsigned char)p->at[length])) {
    length++;
  }
  if (p->at[length] != quote) return false;
  memcpy(string, p->at, length);
  string[length] = '\0';
  p->at += length + 1;
  return true;
}

static const char *name_of_kind(char kind) {
  static const struct {
    const char *kinds, *name;
  } names[] = {{"iu", "integers of fewer than 32 bits"},
               {"b", "booleans"},
               {"c", "complex numbers"},
               {"f", "floats of another size"},
               {"O", "Python objects"},
               {"SU", "strings"},
               {"Mm", "times"},
               {"V", "raw bytes, which is how NumPy saves bfloat16"}};
  for (size_t i = 0; i < sizeof names / sizeof names[0] && kind != '\0'; i++) {
    if (strchr(names[i].kinds, kind) != NULL) return names[i].name;
  }
  return "an unknown type";
}

/* By sl_type. */
static const char *const codes[] = {"f4", "f2", "V2", "f8", "i4", "u4", "i8", "u8"};

static bool parse_type(parser *p, npy_header *header) {
  const char *remedy = "save float32 or float16, as in np.save(path, x.astype(np.float32))";
  if (take(p, "[")) return log_error("%s holds a structured type: %s", p->path, remedy);
  char descr[STRING_BYTES] = "";
  if (!take_string(p, descr)) return malformed(p, "a type such as '<f4' for 'descr'");

  const char *code = descr + (strspn(descr, "<>=|") > 0);
  header->swapped = descr[0] == (LITTLE_ENDIAN_HOST ? '>' : '<');
  header->narrow_bytes = 0;
  for (int type = 0; type < SL_BYTES; type++) {
    if (type == SL_BF16 || strcmp(code, codes[type]) != 0) continue;
    header->type = (sl_type)type;
    return true;
  }
  if (p->widens && strlen(code) == 2 && strchr("iu", code[0]) && strchr("12", code[1])) {
    header->type = code[0] == 'i' ? SL_I32 : SL_U32;
    header->narrow_bytes = code[1] - '0';
    return true;
  }
  return log_error("%s holds %s ('%s'): %s", p->path, name_of_kind(code[0]), descr, remedy);
}

static bool parse_order(parser *p, npy_header *header) {
  header->fortran_order = take(p, "True");
  return header->fortran_order || take(p, "False") ||
         malformed(p, "True or False for 'fortran_order'");
}

static bool parse_shape(parser *p, npy_header *header) {
  if (!take(p, "(")) return malformed(p, "a tuple for 'shape'");
  header->axes = 0;
  while (!take(p, ")")) {
    if (!isdigit((unsigned char)*p->at)) return malformed(p, "lengths of 0 or more in 'shape'");
    if (header->axes == NPY_MAX_AXES) {
      return log_error("%s has more than %d axes", p->path, NPY_MAX_AXES);
    }
    char *end = NULL;
    errno = 0;
    header->shape[header->axes++] = strtoull(p->at, &end, 10);
    if (errno != 0) return log_error("%s has a shape that exceeds the size of any file", p->path);
    p->at = end + (*end == 'L'); /* as Python 2 wrote */
    if (!take(p, ",") && *p->at != ')') return malformed(p, "',' or ')' in 'shape'");
  }
  return true;
}

bool npy_header_parse(const char *text, const char *path, bool widens, npy_header *header) {
  static const struct {
    const char *key;
    bool (*parse)(parser *, npy_header *);
  } entries[] = {{"descr", parse_type}, {"fortran_order", parse_order}, {"shape", parse_shape}};
  enum { ENTRIES = sizeof entries / sizeof entries[0] };
  const char *keys = "the keys 'descr', 'fortran_order' and 'shape'";

  memset(header, 0, sizeof *header);
  parser p = {text, path, widens};
  unsigned seen = 0;
  if (!take(&p, "{")) return malformed(&p, "a dictionary");
  while (!take(&p, "}")) {
    char key[STRING_BYTES];
    if (!take_string(&p, key) || !take(&p, ":")) return malformed(&p, keys);
    int e = 0;
    while (e < ENTRIES && strcmp(key, entries[e].key) != 0) e++;
    if (e == ENTRIES) return malformed(&p, keys);
    if (!entries[e].parse(&p, header)) return false;
    seen |= 1U << e;
    if (!take(&p, ",") && *p.at != '}') return malformed(&p, "',' or '}'");
  }
  if (seen != (1U << ENTRIES) - 1) return malformed(&p, keys);
  return p.at[strspn(p.at, SPACE)] == '\0' || malformed(&p, "nothing after the dictionary");
}

size_t npy_header_format(const npy_header *header, char text[NPY_MAX_HEADER_BYTES]) {
  const size_t room = NPY_MAX_HEADER_BYTES;
  size_t length = (size_t)snprintf(text, room, "{'descr': '%c%s', 'fortran_order': %s, 'shape': (",
                                   header->swapped == LITTLE_ENDIAN_HOST ? '>' : '<',
                                   codes[header->type], header->fortran_order ? "True" : "False");
  for (int axis = 0; axis < header->axes; axis++) {
    length += (size_t)snprintf(text + length, room - length, "%s%zu", axis == 0 ? "" : ", ",
                               header->shape[axis]);
  }
  return length +
         (size_t)snprintf(text + length, room - length, "%s), }", header->axes == 1 ? "," : "");
}
