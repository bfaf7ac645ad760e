#include "samples/cli/lib/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "samples/cli/lib/log_error.h"

enum { MAX_LINKS = 40 };

/* Static functions here return false with the cause in errno. */
typedef struct {
  bool direct; /* a device or a pipe, which cannot be replaced */
  mode_t mode;
  char target[PATH_MAX];
  char draft[PATH_MAX]; /* beside target, so that it can be renamed */
} destination;

static bool fail(int cause) {
  errno = cause;
  return false;
}

/* name as seen from the directory that holds path. result may be path. */
static bool beside(const char *path, const char *name, char result[PATH_MAX]) {
  const char *slash = strrchr(path, '/');
  size_t directory = slash == NULL || name[0] == '/' ? 0 : (size_t)(slash - path) + 1;
  size_t bytes = strlen(name) + 1;
  if (directory + bytes > PATH_MAX) return fail(ENAMETOOLONG);
  memmove(result, path, directory);
  memcpy(result + directory, name, bytes);
  return true;
}

/* Unlike realpath, this also follows a link whose target does not exist yet. */
static bool follow_links(const char *path, char target[PATH_MAX]) {
  if (!beside("", path, target)) return false;
  for (int links = 0; links < MAX_LINKS; links++) {
    char link[PATH_MAX];
    ssize_t length = readlink(target, link, sizeof link - 1);
    if (length < 0) return true;
    link[length] = '\0';
    if (!beside(target, link, target)) return false;
  }
  return fail(ELOOP);
}

static bool locate(const char *path, destination *to) {
  struct stat existing;
  if (stat(path, &existing) == 0) {
    if (S_ISDIR(existing.st_mode)) return fail(EISDIR);
    if (access(path, W_OK) != 0) return false;
    to->direct = !S_ISREG(existing.st_mode);
    to->mode = existing.st_mode & 0777;
  } else {
    if (errno != ENOENT) return false;
    mode_t mask = umask(0);
    (void)umask(mask);
    to->direct = false;
    to->mode = 0666 & ~mask;
  }
  return to->direct ||
         (follow_links(path, to->target) && beside(to->target, ".partial-XXXXXX", to->draft));
}

static bool write_all(int file, const void *data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    ssize_t written = write(file, (const char *)data + done, bytes - done);
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) done += (size_t)written;
  }
  return true;
}

static bool cannot_write(const char *path) {
  return log_error("cannot write %s: %s", path, strerror(errno));
}

bool output_file_check(const char *path) {
  destination to;
  if (!locate(path, &to)) return cannot_write(path);
  if (to.direct) return true;
  int file = mkstemp(to.draft);
  if (file < 0) {
    return log_error("cannot write %s: cannot add a file to its directory: %s", path,
                     strerror(errno));
  }
  (void)close(file);
  (void)unlink(to.draft);
  return true;
}

bool output_file_write(const char *path, const void *head, size_t head_bytes, const void *body,
                       size_t body_bytes) {
  destination to;
  if (!locate(path, &to)) return cannot_write(path);
  (void)signal(SIGXFSZ, SIG_IGN); /* a size limit must fail the write, so that the draft goes */
  int file = to.direct ? open(path, O_WRONLY) : mkstemp(to.draft);
  if (file < 0) return cannot_write(path);
  if (!to.direct) (void)fchmod(file, to.mode); /* some file systems have no permissions */

  bool ok = (write_all(file, head, head_bytes) && write_all(file, body, body_bytes)) ||
            cannot_write(path);
  if (close(file) != 0 && ok) ok = cannot_write(path);
  if (to.direct) return ok;
  if (ok && rename(to.draft, to.target) != 0) ok = cannot_write(path);
  if (!ok) (void)unlink(to.draft);
  return ok;
}
