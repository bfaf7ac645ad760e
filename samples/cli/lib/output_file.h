/* Output that appears whole or not at all: a failed write leaves no file and harms no existing one.
 *
 * A symbolic link is followed and kept, and a file that is replaced keeps its permissions. Devices
 * and pipes, such as /dev/null, are written directly. Both functions log a failure. */
#ifndef SAMPLES_CLI_LIB_OUTPUT_FILE_H
#define SAMPLES_CLI_LIB_OUTPUT_FILE_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Whether path could be written now. It leaves nothing behind. */
bool output_file_check(const char *path);

/* Makes head followed by body the contents of path. */
bool output_file_write(const char *path, const void *head, size_t head_bytes, const void *body,
                       size_t body_bytes);

#ifdef __cplusplus
}
#endif

#endif
