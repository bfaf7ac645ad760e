/* How the samples fail: a function says why on standard error and returns false, and main turns
 * that into an exit status. */
#ifndef SAMPLES_CLI_LIB_LOG_ERROR_H
#define SAMPLES_CLI_LIB_LOG_ERROR_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { STATUS_DONE = 0, STATUS_FAILED = 1, STATUS_BAD_INPUT = 2 } exit_status;

/* Prints "error: " and the message as one line, and returns false. */
__attribute__((format(printf, 1, 2))) bool log_error(const char *format, ...);

#ifdef __cplusplus
}
#endif

#endif
