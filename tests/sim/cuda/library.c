/* The CUDA runtime: libraries that a program loads from PTX text while it runs. */
#include <string.h>

#include "tests/sim/cuda/api.h"

/* Never freed, since queued launches hold its kernels, and a stale handle must be told. */
struct CUlib_st {
  Module *module; /* null once unloaded */
};

EXPORT cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code,
                                       enum cudaJitOption *jitOptions, void **jitOptionsValues,
                                       unsigned numJitOptions,
                                       enum cudaLibraryOption *libraryOptions,
                                       void **libraryOptionValues, unsigned numLibraryOptions) {
  (void)jitOptions, (void)jitOptionsValues, (void)libraryOptions, (void)libraryOptionValues;
  ENTER_CUDA;
  if (library == NULL || code == NULL) return cuda_fail(cudaErrorInvalidValue);
  if (numJitOptions != 0 || numLibraryOptions != 0) {
    stop("the options of cudaLibraryLoadData are not simulated");
  }
  /* A cubin or a fat binary has a zero byte in its header, which ends the search. */
  if (strstr(code, ".version") == NULL) {
    stop("cudaLibraryLoadData is simulated only for PTX text, such as nvrtcGetPTX gives");
  }
  Module *module = module_from_ptx(code);
  if (module->target == 0 || module->target > options()->arch) {
    return cuda_fail(cudaErrorInvalidPtx);
  }
  *library = allocate(sizeof **library);
  (*library)->module = module;
  return cudaSuccess;
}

static bool is_loaded(cudaLibrary_t library) { return library != NULL && library->module != NULL; }

EXPORT cudaError_t cudaLibraryGetKernel(cudaKernel_t *pKernel, cudaLibrary_t library,
                                        const char *name) {
  ENTER_CUDA;
  if (pKernel == NULL || name == NULL) return cuda_fail(cudaErrorInvalidValue);
  if (!is_loaded(library)) return cuda_fail(cudaErrorInvalidResourceHandle);
  Entry *entry = module_entry(library->module, name);
  if (entry == NULL) return cuda_fail(cudaErrorSymbolNotFound);
  register_function(entry, library->module, name);
  *pKernel = (cudaKernel_t)entry;
  return cudaSuccess;
}

EXPORT cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  ENTER_CUDA;
  if (!is_loaded(library)) return cuda_fail(cudaErrorInvalidResourceHandle);
  forget_functions(library->module);
  library->module = NULL;
  return cudaSuccess;
}
