#define _GNU_SOURCE
#include "tests/sim/machine/host.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "tests/sim/machine/stream.h"

/* Real seconds that are granted to threads outside the simulator, which may yet launch something.
 */
#define SETTLE_SECONDS 0.2   /* before the GPUs start without them */
#define ASLEEP_SECONDS 1.0   /* before deadlines may pass, if they all sleep */
#define RUNNING_SECONDS 10.0 /* likewise, if one is running */
#define DEADLOCK_SECONDS 30.0

typedef struct Waiter {
  bool (*condition)(const void *argument);
  const void *argument;
  long thread_id;
  bool released;
  pthread_cond_t wake;
  struct Waiter *next;
} Waiter;

typedef enum { OTHERS_NONE, OTHERS_ASLEEP, OTHERS_RUNNING } Others;

_Thread_local int current_gpu;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Waiter *waiters; /* the first runs the GPUs for all */
static uint64_t entries;

int host_enter(void) {
  int result = pthread_mutex_lock(&lock);
  entries++;
  return result;
}

void host_leave(const int *entered) {
  (void)entered;
  pthread_mutex_unlock(&lock);
}

static double real_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static bool is_asleep(long thread_id) {
  char path[64], text[512] = "";
  snprintf(path, sizeof path, "/proc/self/task/%ld/stat", thread_id);
  int file = open(path, O_RDONLY);
  if (file < 0) return false; /* it has just ended, and may have woken another */
  ssize_t length = read(file, text, sizeof text - 1);
  close(file);
  const char *name_end = length > 0 ? strrchr(text, ')') : NULL;
  return name_end != NULL && strncmp(name_end, ") S", 3) == 0;
}

/* What the threads that are not waiting here are doing. The lock is let go, so that a thread which
 * wants it counts as running. */
static Others survey(void) {
  long waiting[2 * MAX_GPUS];
  size_t count = 0;
  for (const Waiter *w = waiters; w != NULL && count < COUNT_OF(waiting); w = w->next) {
    waiting[count++] = w->thread_id;
  }
  pthread_mutex_unlock(&lock);
  Others others = OTHERS_NONE;
  DIR *threads = opendir("/proc/self/task");
  if (threads == NULL) stop("cannot list the program's threads in /proc");
  for (const struct dirent *entry; others != OTHERS_RUNNING && (entry = readdir(threads));) {
    long id = strtol(entry->d_name, NULL, 10);
    bool known = id == 0;
    for (size_t i = 0; i < count; i++) known |= waiting[i] == id;
    if (!known) others = is_asleep(id) ? OTHERS_ASLEEP : OTHERS_RUNNING;
  }
  closedir(threads);
  pthread_mutex_lock(&lock);
  return others;
}

static void nap(void) {
  pthread_mutex_unlock(&lock);
  usleep(100);
  pthread_mutex_lock(&lock);
}

/* Lets go the waiters whose condition holds, and tells whether there were any. */
static bool release_waiters(void) {
  bool any = false;
  for (Waiter **link = &waiters; *link != NULL;) {
    Waiter *waiter = *link;
    waiter->released = waiter->condition(waiter->argument);
    if (waiter->released) {
      *link = waiter->next;
      pthread_cond_signal(&waiter->wake);
      any = true;
    } else {
      link = &waiter->next;
    }
  }
  if (any && waiters != NULL) pthread_cond_signal(&waiters->wake);
  return any;
}

/* Waits for the other threads to sleep. Returns false if a waiter was released meanwhile. */
static bool settle(void) {
  double start = real_seconds();
  for (int calm = 0; calm < 2 && real_seconds() - start < SETTLE_SECONDS;) {
    Others others = survey();
    if (release_waiters()) return false;
    if (others == OTHERS_NONE) break;
    calm = others == OTHERS_ASLEEP ? calm + 1 : 0;
    nap();
  }
  return !release_waiters();
}

/* Whether a thread outside the simulator should be given more real time to end a standstill. */
static bool worth_waiting(double since, Sweep sweep) {
  Others others = survey();
  double grace = others == OTHERS_RUNNING ? RUNNING_SECONDS : ASLEEP_SECONDS;
  if (sweep == SWEEP_STILL) grace = DEADLOCK_SECONDS;
  if (others == OTHERS_NONE || real_seconds() - since >= grace) return false;
  nap();
  return true;
}

/* Runs the GPUs until some waiter is released. */
static void drive(const char *call) {
  if (!settle()) return;
  double since = 0;
  uint64_t seen = entries;
  bool patient = true;
  while (!release_waiters()) {
    Sweep sweep = streams_step();
    if (sweep == SWEEP_BUSY) continue;
    if (since == 0) since = real_seconds();
    if (patient || sweep == SWEEP_STILL) patient = worth_waiting(since, sweep);
    if (seen != entries) return; /* another thread made a call meanwhile: look afresh */
    if (patient) continue;
    if (sweep == SWEEP_STILL || !scheduler_pass_time()) scheduler_report_hang(call);
  }
}

void host_wait(bool (*condition)(const void *argument), const void *argument, const char *call) {
  if (condition(argument)) return;
  Waiter self = {condition, argument, syscall(SYS_gettid), false, PTHREAD_COND_INITIALIZER, NULL};
  Waiter **end = &waiters;
  while (*end != NULL) end = &(*end)->next;
  *end = &self;
  entries++;
  while (!self.released) {
    if (waiters == &self) {
      drive(call);
    } else {
      pthread_cond_wait(&self.wake, &lock);
    }
  }
  // NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): whoever released it has unlinked it.
  pthread_cond_destroy(&self.wake);
}

void host_poll(void) {
  /* The caller may be about to end the wait itself, so a poll passes a millisecond and no more. */
  if (streams_step() == SWEEP_POLLING) machine.now += 1000000;
}
