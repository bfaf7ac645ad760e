/* The CUDA runtime: the hooks through which nvcc registers kernels, and launches. */
#include <string.h>

#include "tests/sim/cuda/api.h"
#include "tests/sim/profile/report.h"
#include "tests/sim/profile/trace.h"
#include "tests/sim/ptx/module.h"

#define PORTABLE_CLUSTER_BLOCKS 8

/* A kernel's host stub, or its handle in a library. */
typedef struct {
  const void *stub;
  Module *module;
  const char *name;
  bool launched;
  bool large_clusters;             /* of more blocks than are portable */
  uint32_t shared_limit[MAX_GPUS]; /* 1 more than cudaFuncSetAttribute allows, or 0 */
} Function;

typedef struct {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
} Configuration;

typedef struct {
  Work work;
  Launch launch;
  char parameters[];
} KernelWork;

static Function *functions;
static int function_count;

/* <<<...>>> pushes one before its arguments are evaluated, and those may launch too. */
static _Thread_local Configuration pushed[8];
static _Thread_local size_t pushed_count;

static Function *function_of(const void *stub) {
  for (int i = 0; i < function_count; i++) {
    if (functions[i].stub == stub) return &functions[i];
  }
  return NULL;
}

void register_function(const void *handle, Module *module, const char *name) {
  if (function_of(handle) != NULL) return;
  size_t bytes = strlen(name) + 1;
  *APPEND(functions, function_count) =
      (Function){.stub = handle, .module = module, .name = memcpy(allocate(bytes), name, bytes)};
}

void forget_functions(const Module *module) {
  int kept = 0;
  for (int i = 0; i < function_count; i++) {
    if (functions[i].module != module) functions[kept++] = functions[i];
  }
  function_count = kept;
}

static const Kernel *kernel_of(const void *stub) {
  const Function *function = function_of(stub);
  return function == NULL ? NULL : module_kernel(function->module, function->name);
}

/* The most dynamic shared memory that a block of the kernel may have on the current GPU. */
static uint64_t dynamic_shared_limit(const void *stub) {
  uint32_t set = function_of(stub)->shared_limit[current_gpu];
  uint64_t fixed = kernel_of(stub)->shared_bytes;
  if (set != 0) return set - 1;
  return fixed < SHARED_PER_BLOCK ? SHARED_PER_BLOCK - fixed : 0;
}

/* Only the PTX tells how many arguments a launch has, and how large they are. */
static void check_first_arguments(Function *function, const Kernel *kernel, void *const *args) {
  const Routine *body = kernel->routines;
  for (int i = 0; i < body->parameter_count && !function->launched; i++) {
    if (args == NULL || !is_readable(args + i, sizeof *args) ||
        !is_readable(args[i], body->parameters[i].bytes)) {
      stop("the launch has no argument for parameter %d of kernel %s", i, function->name);
    }
  }
  function->launched = true;
}

static bool advance_kernel(Work *work) {
  Launch *launch = &((KernelWork *)work)->launch;
  launch->parameters = ((KernelWork *)work)->parameters;
  if (launch->follows_unfinished && work->is_first) machine.changes++;
  launch->follows_unfinished = !work->is_first;
  launch->step = work->step;
  scheduler_admit(launch);
  work->lets_overlap = launch->triggered == launch->blocks;
  bool done = launch->finished == launch->blocks && launch->in_flight == 0;
  if (done && work->is_first && is_tracing()) report_launch(launch);
  return done;
}

/* What cudaLaunchKernelExC adds to a launch. */
typedef struct {
  bool may_overlap;
  uint32_t cluster[3]; /* zeros unless stated */
} Extras;

/* Settles the launch's clusters, and returns whether CUDA takes them. */
static bool shape_clusters(Launch *launch, const Function *function, const uint32_t stated[3]) {
  const Kernel *kernel = launch->kernel;
  const uint32_t *shape = volume(stated) != 0 ? stated : kernel->cluster;
  launch->explicit_cluster = volume(shape) != 0;
  for (int axis = 0; axis < 3; axis++) {
    launch->cluster[axis] = launch->explicit_cluster ? shape[axis] : 1;
    if (launch->grid[axis] % launch->cluster[axis] != 0) return false;
    if (kernel->cluster[axis] != 0 && kernel->cluster[axis] != shape[axis]) return false;
  }
  if (!launch->explicit_cluster) return !kernel->needs_cluster;

  uint64_t blocks = (uint64_t)shape[0] * shape[1] * shape[2];
  uint32_t most = function->large_clusters ? MAX_CLUSTER_BLOCKS : PORTABLE_CLUSTER_BLOCKS;
  if (kernel->max_cluster_blocks != 0 && kernel->max_cluster_blocks < blocks) return false;
  if (blocks > most || reported_arch(launch->gpu) < 90) return false;
  if (blocks >
      options()->processors * blocks_per_processor(volume(launch->shape), launch->shared_bytes)) {
    stop("a cluster of kernel %s does not fit the GPU: raise --sms", function->name);
  }
  return true;
}

static cudaError_t submit_kernel(const void *func, dim3 gridDim, dim3 blockDim, void **args,
                                 size_t sharedMem, cudaStream_t stream, Extras extras) {
  ENTER_CUDA;
  const Kernel *kernel = kernel_of(func);
  if (kernel == NULL) return cuda_fail(cudaErrorInvalidDeviceFunction);
  Stream *queue = stream_of(stream, current_gpu);
  if (queue->gpu != current_gpu) return cuda_fail(cudaErrorInvalidResourceHandle);

  uint64_t blocks = (uint64_t)gridDim.x * gridDim.y * gridDim.z;
  uint64_t threads = (uint64_t)blockDim.x * blockDim.y * blockDim.z;
  if (blocks == 0 || gridDim.x > INT32_MAX || gridDim.y > 65535 || gridDim.z > 65535 ||
      threads == 0 || threads > kernel->max_threads || blockDim.z > 64) {
    return cuda_fail(cudaErrorInvalidConfiguration);
  }
  if (sharedMem > dynamic_shared_limit(func) || kernel->shared_bytes > SHARED_PER_BLOCK)
    return cuda_fail(cudaErrorInvalidValue);

  Launch launch = {.kernel = kernel,
                   .gpu = current_gpu,
                   .grid = {gridDim.x, gridDim.y, gridDim.z},
                   .shape = {blockDim.x, blockDim.y, blockDim.z},
                   .shared_bytes = sharedMem == 0 ? kernel->shared_bytes
                                                  : dynamic_shared_start(kernel) + sharedMem,
                   .dynamic_shared_bytes = sharedMem,
                   .blocks = blocks};
  if (!shape_clusters(&launch, function_of(func), extras.cluster)) {
    return cuda_fail(cudaErrorInvalidClusterSize);
  }

  check_first_arguments(function_of(func), kernel, args);
  KernelWork *work = work_create(advance_kernel, sizeof *work + kernel->parameter_bytes);
  work->work.is_launch = true;
  work->work.may_overlap = extras.may_overlap;
  work->launch = launch;
  const Routine *body = kernel->routines;
  for (int i = 0; i < body->parameter_count; i++) {
    memcpy(work->parameters + body->parameters[i].offset, args[i], body->parameters[i].bytes);
  }
  static uint64_t launches;
  work->launch.id = ++launches; /* a graph's node keeps it in every replay */
  stream_submit(queue, &work->work);
  return cudaSuccess;
}

EXPORT cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args,
                                    size_t sharedMem, cudaStream_t stream) {
  return submit_kernel(func, gridDim, blockDim, args, sharedMem, stream, (Extras){0});
}

EXPORT cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *func,
                                       void **args) {
  Extras extras = {0};
  for (unsigned i = 0; i < config->numAttrs; i++) {
    const cudaLaunchAttribute *attribute = &config->attrs[i];
    if (attribute->id == cudaLaunchAttributeProgrammaticStreamSerialization) {
      extras.may_overlap = attribute->val.programmaticStreamSerializationAllowed != 0;
    } else if (attribute->id == cudaLaunchAttributeClusterDimension) {
      memcpy(extras.cluster, &attribute->val.clusterDim, sizeof extras.cluster);
    } else if (attribute->id != cudaLaunchAttributeClusterSchedulingPolicyPreference) {
      stop("launch attribute %d is not simulated", (int)attribute->id);
    }
  }
  return submit_kernel(func, config->gridDim, config->blockDim, args, config->dynamicSmemBytes,
                       config->stream, extras);
}

EXPORT cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attr, const void *func) {
  ENTER_CUDA;
  const Kernel *kernel = kernel_of(func);
  if (kernel == NULL) return cuda_fail(cudaErrorInvalidDeviceFunction);
  *attr = (struct cudaFuncAttributes){.sharedSizeBytes = kernel->shared_bytes,
                                      .localSizeBytes = kernel->local_bytes,
                                      .maxThreadsPerBlock = (int)kernel->max_threads,
                                      .ptxVersion = (int)options()->arch,
                                      .binaryVersion = (int)options()->arch};
  return cudaSuccess;
}

EXPORT cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value) {
  ENTER_CUDA;
  const Kernel *kernel = kernel_of(func);
  if (kernel == NULL) return cuda_fail(cudaErrorInvalidDeviceFunction);
  if (attr == cudaFuncAttributePreferredSharedMemoryCarveout) return cudaSuccess;
  if (attr == cudaFuncAttributeNonPortableClusterSizeAllowed) {
    function_of(func)->large_clusters = value != 0;
    return cudaSuccess;
  }
  if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize) {
    stop("function attribute %d is not simulated", (int)attr);
  }
  if (value < 0 || (uint64_t)value + kernel->shared_bytes > most_shared_per_block(current_gpu)) {
    return cuda_fail(cudaErrorInvalidValue);
  }
  function_of(func)->shared_limit[current_gpu] = (uint32_t)value + 1;
  return cudaSuccess;
}

EXPORT cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *numBlocks, const void *func, int blockSize, size_t dynamicSMemSize, unsigned flags) {
  (void)flags;
  ENTER_CUDA;
  const Kernel *kernel = kernel_of(func);
  if (kernel == NULL) return cuda_fail(cudaErrorInvalidDeviceFunction);
  if (blockSize < 1) return cuda_fail(cudaErrorInvalidValue);
  uint64_t shared = kernel->shared_bytes + dynamicSMemSize;
  bool fits =
      (uint32_t)blockSize <= kernel->max_threads && dynamicSMemSize <= dynamic_shared_limit(func);
  *numBlocks = fits ? (int)blocks_per_processor((uint32_t)blockSize, shared) : 0;
  return cudaSuccess;
}

EXPORT cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *numBlocks, const void *func,
                                                                 int blockSize,
                                                                 size_t dynamicSMemSize) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(numBlocks, func, blockSize,
                                                                dynamicSMemSize, 0);
}

/* ---- Called by the code that nvcc generates. Arguments that are not needed are left out. ---- */

// NOLINTBEGIN(bugprone-reserved-identifier)

EXPORT Module *__cudaRegisterFatBinary(const void *const *wrapper) {
  Module *module = allocate(sizeof *module);
  module->fat_binary = wrapper[1]; /* after a magic number and a version */
  return module;
}

EXPORT void __cudaRegisterFunction(Module *module, const void *stub, const char *name) {
  ENTER;
  register_function(stub, module, name);
}

/* Modules are read on first use and never unloaded, and the PTX declares the variables. */
EXPORT void __cudaRegisterFatBinaryEnd(void) {}
EXPORT void __cudaUnregisterFatBinary(void) {}
EXPORT void __cudaRegisterVar(void) {}

EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                            cudaStream_t stream) {
  if (pushed_count == COUNT_OF(pushed)) stop("launches are nested too deeply");
  pushed[pushed_count++] = (Configuration){grid, block, shared_bytes, stream};
  return 0;
}

EXPORT cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes,
                                              cudaStream_t *stream) {
  if (pushed_count == 0) return cuda_fail(cudaErrorInvalidConfiguration);
  const Configuration *top = &pushed[--pushed_count];
  *grid = top->grid;
  *block = top->block;
  *shared_bytes = top->shared_bytes;
  *stream = top->stream;
  return cudaSuccess;
}

EXPORT cudaError_t __cudaGetKernel(const void **handle, const void *stub) {
  *handle = stub;
  return cudaSuccess;
}

EXPORT cudaError_t __cudaLaunchKernel(const void *handle, dim3 grid, dim3 block, void **arguments,
                                      size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(handle, grid, block, arguments, shared_bytes, stream);
}

// NOLINTEND(bugprone-reserved-identifier)
