/* What the stand-ins for the CUDA runtime's calls share. */
#ifndef SIM_CUDA_API_H
#define SIM_CUDA_API_H

#include "tests/sim/machine/host.h"
#include "tests/sim/machine/stream.h"
#include "tests/sim/ptx/module.h"

/* Opens an entry point that needs a GPU. */
#define ENTER_CUDA \
  ENTER;           \
  if (options()->gpus == 0) return cuda_fail(cudaErrorNoDevice)

/* Keeps the error for cudaGetLastError, and returns it. */
cudaError_t cuda_fail(cudaError_t error);

static inline bool gpu_exists(int gpu) { return gpu >= 0 && (uint64_t)gpu < options()->gpus; }

/* With cudaFuncSetAttribute. */
static inline uint64_t most_shared_per_block(int gpu) {
  return (reported_arch(gpu) == 80 ? 163 : 227) * UINT64_C(1024);
}

/* Fails if the stream's GPU has died. */
cudaError_t wait_for_stream(Stream *stream, const char *call);

/* Lets the program launch a module's kernel by this handle, until forget_functions. */
void register_function(const void *handle, Module *module, const char *name);
void forget_functions(const Module *module);

#endif
