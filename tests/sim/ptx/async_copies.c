#include "tests/sim/ptx/async_copies.h"

#include <inttypes.h>
#include <stdlib.h>

#include "tests/sim/memory/access.h"

#define MAX_COPY_BYTES 16
#define EARLY_ODDS 4

/* What the operand after the size is. */
enum { NOTHING, SOURCE_BYTES, IGNORES_SOURCE };

typedef struct {
  const Instruction *in;
  uint64_t to, from;
  uint32_t bytes, source_bytes; /* the rest are zeros */
  uint64_t group;
} Copy;

struct AsyncCopies {
  uint64_t committed; /* groups */
  uint32_t count;
  Copy late[];
};

static void make(Thread *thread, const Copy *copy) {
  char data[MAX_COPY_BYTES] = {0};
  size_t step = copy->source_bytes == copy->bytes ? copy->bytes : 1;
  for (size_t at = 0; at < copy->source_bytes; at += step) {
    access_read(thread, copy->in, SPACE_GLOBAL, copy->from + at, step, data + at);
  }
  access_write_shared(thread, copy->in, SPACE_SHARED, copy->to, copy->bytes, data);
}

static void postpone(Thread *thread, Copy copy) {
  AsyncCopies before = thread->async_copies == NULL ? (AsyncCopies){0} : *thread->async_copies;
  AsyncCopies *copies =
      realloc(thread->async_copies, sizeof before + (before.count + 1) * sizeof copy);
  if (copies == NULL) stop("the host has no room for a thread's asynchronous copies");
  *copies = before;
  copy.group = copies->committed;
  copies->late[copies->count++] = copy;
  thread->async_copies = copies;
}

static void run_copy(Thread *thread, const Instruction *in) {
  uint32_t bytes = (uint32_t)OPERAND(2);
  Copy copy = {in, address_of(thread, in), OPERAND(1) + (uint64_t)in->source_offset, bytes, bytes,
               0};
  if (in->variant == SOURCE_BYTES) copy.source_bytes = (uint32_t)OPERAND(3);
  if (in->variant == IGNORES_SOURCE && predicate(thread, in, 3)) copy.source_bytes = 0;
  if ((bytes != 4 && bytes != 8 && bytes != MAX_COPY_BYTES) || copy.source_bytes > bytes ||
      (copy.source_bytes != 0 && copy.from % bytes != 0)) {
    stop("bad size or alignment: a copy of %u bytes, %u of them from 0x%" PRIx64 "\n  by %s", bytes,
         copy.source_bytes, copy.from, describe_thread(thread, in));
  }
  if (options()->orderly || choose(EARLY_ODDS) == 0) {
    make(thread, &copy);
  } else {
    postpone(thread, copy);
  }
}

static void run_commit(Thread *thread, const Instruction *in) {
  (void)in;
  if (thread->async_copies != NULL) thread->async_copies->committed++;
}

/* Makes the copies of the groups before that one. */
static void complete(Thread *thread, uint64_t group) {
  AsyncCopies *copies = thread->async_copies;
  uint32_t made = 0;
  for (; made < copies->count && copies->late[made].group < group; made++) {
    make(thread, &copies->late[made]);
  }
  copies->count -= made;
  memmove(copies->late, copies->late + made, copies->count * sizeof(Copy));
}

static void run_wait_group(Thread *thread, const Instruction *in) {
  const AsyncCopies *copies = thread->async_copies;
  if (copies != NULL && copies->committed > OPERAND(0)) {
    complete(thread, copies->committed - OPERAND(0));
  }
}

void async_copies_finish(Thread *thread) {
  if (thread->async_copies != NULL) complete(thread, UINT64_MAX);
}

static void run_wait_all(Thread *thread, const Instruction *in) {
  run_commit(thread, in);
  async_copies_finish(thread);
}

static void decode_copy(Decoder *d) {
  Instruction *in = d->in;
  if (!take(d, "async") || take(d, "bulk mbarrier")) decode_reject(d, "unsupported instruction");
  int action = take_one_of(d, "commit_group wait_all wait_group");
  if (action >= 0) {
    static Execute *const actions[] = {run_commit, run_wait_all, run_wait_group};
    decode_without_result(d, actions[action], action == 2);
    return;
  }
  if (!take(d, "ca cg") || !take(d, "shared shared::cta") || !take(d, "global")) {
    decode_reject(d, "unsupported instruction");
  }
  take_l2_hints(d);
  if (in->operand_count == 4) in->variant = d->predicates >> 3 & 1 ? IGNORES_SOURCE : SOURCE_BYTES;
  decode_without_result(d, run_copy, 3 + (in->variant != NOTHING));
}

const Opcode async_opcodes[] = {{"cp", decode_copy, 0, 0}, {0}};
