/*   | \x93NUMPY | major | minor | header length: 2 bytes in version 1, then 4 | header | data | */
#include "samples/cli/lib/npy.h"

#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "samples/cli/lib/log_error.h"
#include "samples/cli/lib/output_file.h"

#define MAGIC "\x93NUMPY"

enum { MAGIC_BYTES = 6, VERSION_1_PREFIX_BYTES = 10, DATA_ALIGNMENT = 64, PIPE_STEP = 1 << 16 };

typedef struct {
  FILE *file;
  const char *path;
  bool widens; /* integers of 8 and 16 bits */
  bool sized;  /* a pipe's size is not known */
  size_t left; /* if sized */
} source;

static size_t element_bytes(const npy_header *header) {
  return (size_t)(header->narrow_bytes != 0 ? header->narrow_bytes : sl_type_bytes(header->type));
}

static bool cannot_read(const char *path) {
  return log_error("cannot read %s: %s", path, strerror(errno));
}

static bool truncated(const source *from, const char *part, size_t needed, size_t present) {
  return log_error("%s is truncated: its %s needs %zu bytes, and the file has %zu left", from->path,
                   part, needed, present);
}

/* The next bytes, in memory that the caller frees; or null. */
static void *read_part(source *from, size_t bytes, const char *part) {
  if (from->sized && bytes > from->left) {
    truncated(from, part, bytes, from->left);
    return NULL;
  }
  char *data = NULL;
  for (size_t have = 0;;) {
    size_t step = bytes - have;
    if (!from->sized && step > have + PIPE_STEP) step = have + PIPE_STEP;
    char *grown = realloc(data, have + step + 1); /* never of 0 bytes */
    if (grown == NULL) {
      cannot_read(from->path);
      break;
    }
    data = grown;
    size_t got = fread(data + have, 1, step, from->file);
    have += got;
    if (got < step) {
      ferror(from->file) ? cannot_read(from->path) : truncated(from, part, bytes, have);
      break;
    }
    if (have == bytes) {
      if (from->sized) from->left -= bytes;
      return data;
    }
  }
  free(data);
  return NULL;
}

static bool read_magic(source *from) {
  char magic[MAGIC_BYTES] = "";
  size_t got = fread(magic, 1, sizeof magic, from->file);
  if (got == sizeof magic && memcmp(magic, MAGIC, got) == 0) {
    from->sized = from->sized && from->left >= got; /* some special files claim a size of 0 */
    if (from->sized) from->left -= got;
    return true;
  }

  if (ferror(from->file)) {
    cannot_read(from->path);
  } else if (got == 0) {
    log_error("%s is empty, so it is not a .npy file", from->path);
  } else if (memcmp(magic, MAGIC, got) == 0) {
    truncated(from, "signature", sizeof magic, got);
  } else if (memcmp(magic, "PK", 2) == 0) {
    log_error("%s is a zip archive such as .npz, not a .npy file: write one array with np.save",
              from->path);
  } else {
    log_error("%s is not a .npy file: write the array with np.save", from->path);
  }
  return false;
}

/* A little-endian unsigned field. */
static bool read_field(source *from, size_t bytes, const char *part, size_t *value) {
  unsigned char *field = read_part(from, bytes, part);
  if (field == NULL) return false;
  *value = 0;
  for (size_t i = 0; i < bytes; i++) *value |= (size_t)field[i] << 8 * i;
  free(field);
  return true;
}

static bool read_header(source *from, npy_header *header) {
  size_t major = 0, minor = 0, length = 0;
  if (!read_magic(from) || !read_field(from, 1, "version", &major) ||
      !read_field(from, 1, "version", &minor)) {
    return false;
  }
  if (major < 1 || major > 3 || minor != 0) {
    return log_error("%s has .npy format version %zu.%zu: save it as 1.0, 2.0 or 3.0", from->path,
                     major, minor);
  }
  if (!read_field(from, major == 1 ? 2 : 4, "header length", &length)) return false;
  char *bytes = read_part(from, length, "header");
  if (bytes == NULL) return false;
  char *text = strndup(bytes, length);
  bool ok = text == NULL ? cannot_read(from->path)
                         : npy_header_parse(text, from->path, from->widens, header);
  free(bytes);
  free(text);
  return ok;
}

/* Fails if the array's bytes could not be addressed. */
static bool count_elements(const npy_header *header, size_t *elements) {
  *elements = 1;
  for (int axis = 0; axis < header->axes; axis++) {
    if (header->shape[axis] == 0) *elements = 0;
  }
  for (int axis = 0; axis < header->axes; axis++) {
    if (__builtin_mul_overflow(*elements, header->shape[axis], elements)) return false;
  }
  return *elements <= PTRDIFF_MAX / element_bytes(header);
}

static void to_native_bytes(npy_array *array) {
  size_t size = element_bytes(&array->header);
  for (size_t i = 0; i < array->elements; i++) {
    unsigned char *element = (unsigned char *)array->data + i * size;
    uint64_t bits = 0;
    for (size_t b = 0; b < size; b++) bits = bits << 8 | element[b];
    for (size_t b = 0; b < size; b++) element[b] = (unsigned char)(bits >> 8 * b);
  }
  array->header.swapped = false;
}

static bool to_c_order(npy_array *array) {
  const npy_header *header = &array->header;
  size_t size = element_bytes(header);
  char *ordered = malloc(array->elements * size + 1);
  if (ordered == NULL) return false;
  for (size_t from = 0; from < array->elements; from++) {
    /* The digits of from, least significant first, are those of to, most significant first. */
    size_t rest = from, to = 0;
    for (int axis = 0; axis < header->axes; axis++) {
      to = to * header->shape[axis] + rest % header->shape[axis];
      rest /= header->shape[axis];
    }
    memcpy(ordered + to * size, (const char *)array->data + from * size, size);
  }
  free(array->data);
  array->data = ordered;
  array->header.fortran_order = false;
  return true;
}

static bool to_32_bits(npy_array *array) {
  int32_t *wide = calloc(array->elements + 1, sizeof *wide);
  if (wide == NULL) return false;
  int bytes = array->header.narrow_bytes;
  int32_t sign = array->header.type == SL_I32 ? 1 << (8 * bytes - 1) : 0;
  for (size_t i = 0; i < array->elements; i++) {
    int32_t bits = bytes == 1 ? ((uint8_t *)array->data)[i] : ((uint16_t *)array->data)[i];
    wide[i] = (bits ^ sign) - sign;
  }
  free(array->data);
  array->data = wide;
  array->header.narrow_bytes = 0;
  return true;
}

static bool read_array(source *from, npy_array *array) {
  struct stat about;
  if (fstat(fileno(from->file), &about) != 0) return cannot_read(from->path);
  if (S_ISDIR(about.st_mode)) return log_error("%s is a directory, not a .npy file", from->path);
  from->sized = S_ISREG(about.st_mode);
  from->left = (size_t)about.st_size;

  if (!read_header(from, &array->header)) return false;
  if (!count_elements(&array->header, &array->elements)) {
    return log_error("%s has a shape that exceeds the size of any file", from->path);
  }
  array->data = read_part(from, array->elements * element_bytes(&array->header), "shape");
  if (array->data == NULL) return false;
  if (array->header.swapped) to_native_bytes(array);
  if (array->header.narrow_bytes != 0 && !to_32_bits(array)) return cannot_read(from->path);
  return !array->header.fortran_order || to_c_order(array) || cannot_read(from->path);
}

static bool read_file(const char *path, bool widens, npy_array *array) {
  memset(array, 0, sizeof *array);
  source from = {fopen(path, "rb"), path, widens, false, 0};
  if (from.file == NULL) return cannot_read(path);
  bool ok = read_array(&from, array);
  (void)fclose(from.file);
  if (!ok) {
    free(array->data);
    array->data = NULL;
  }
  return ok;
}

bool npy_read(const char *path, npy_array *array) { return read_file(path, false, array); }

bool npy_read_widened(const char *path, npy_array *array) { return read_file(path, true, array); }

bool npy_count_ranks(const char *path, const npy_array *array, int *ranks) {
  const npy_header *header = &array->header;
  if (header->axes == 0) {
    return log_error("%s holds one number and no axis: the first axis must be the rank", path);
  }
  if (header->shape[0] < 1 || header->shape[0] > SL_MAX_RANKS) {
    return log_error("%s has %zu ranks along its first axis, and a channel takes 1 to %d", path,
                     header->shape[0], SL_MAX_RANKS);
  }
  *ranks = (int)header->shape[0];
  return true;
}

bool npy_write(const char *path, const npy_array *array) {
  char head[VERSION_1_PREFIX_BYTES + NPY_MAX_HEADER_BYTES + DATA_ALIGNMENT] = MAGIC "\x01\x00";
  size_t bytes =
      VERSION_1_PREFIX_BYTES + npy_header_format(&array->header, head + VERSION_1_PREFIX_BYTES);
  while ((bytes + 1) % DATA_ALIGNMENT != 0) head[bytes++] = ' ';
  head[bytes++] = '\n';

  size_t length = bytes - VERSION_1_PREFIX_BYTES;
  head[VERSION_1_PREFIX_BYTES - 2] = (char)(length & 0xFF);
  head[VERSION_1_PREFIX_BYTES - 1] = (char)(length >> 8);
  return output_file_write(path, head, bytes, array->data,
                           array->elements * element_bytes(&array->header));
}
