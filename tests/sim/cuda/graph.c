/* The CUDA runtime: graphs made by stream capture. A replay submits copies of the captured work,
 * with the arguments that it had then, to one stream for each that took part. */
#include <stdlib.h>
#include <string.h>

#include "tests/sim/cuda/api.h"
#include "tests/sim/cuda/graph.h"

typedef struct {
  int branch;
  Work *work;
  int waits_for; /* a node, or -1 */
} Node;

struct CUgraph_st {
  Node *nodes;
  Stream **branches; /* the first began the capture */
  int node_count, branch_count;
};

struct CUgraphExec_st {
  Graph graph; /* its branches are streams of its own */
  Mark last_launch;
};

static Work *copy_of(const Work *work) { return memcpy(allocate(work->bytes), work, work->bytes); }

static int add_node(Stream *stream, Work *work, int waits_for) {
  Graph *graph = stream->capture;
  int branch = 0;
  while (graph->branches[branch] != stream) branch++;
  *APPEND(graph->nodes, graph->node_count) = (Node){branch, work, waits_for};
  return graph->node_count - 1;
}

static void join(Stream *stream, Graph *graph) {
  stream->capture = graph;
  *APPEND(graph->branches, graph->branch_count) = stream;
}

int graph_add_work(Stream *stream, Work *work) { return add_node(stream, work, -1); }

void graph_add_wait(Stream *stream, Graph *graph, int node) {
  if (stream->capture == NULL) join(stream, graph);
  if (stream->capture != graph) stop("a stream waits for an event of another capture");
  add_node(stream, NULL, node);
}

static void free_nodes(Graph *graph) {
  for (int i = 0; i < graph->node_count; i++) free(graph->nodes[i].work);
  free(graph->nodes);
  free((void *)graph->branches);
}

EXPORT cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
  (void)mode;
  ENTER_CUDA;
  if (stream == NULL || stream == cudaStreamLegacy) stop("the legacy stream cannot be captured");
  Stream *origin = stream_of(stream, current_gpu);
  if (origin->capture != NULL) stop("cudaStreamBeginCapture on a stream that is capturing");
  join(origin, allocate(sizeof(Graph)));
  return cudaSuccess;
}

EXPORT cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
  ENTER_CUDA;
  Stream *origin = stream_of(stream, current_gpu);
  Graph *graph = origin->capture;
  if (graph == NULL || graph->branches[0] != origin) stop("this stream did not begin a capture");
  for (int i = 0; i < graph->branch_count; i++) graph->branches[i]->capture = NULL;
  *pGraph = graph;
  return cudaSuccess;
}

EXPORT cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                         enum cudaStreamCaptureStatus *pCaptureStatus) {
  ENTER_CUDA;
  bool capturing = stream_of(stream, current_gpu)->capture != NULL;
  *pCaptureStatus = capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

EXPORT cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                        unsigned long long flags) {
  ENTER_CUDA;
  if (flags != 0) stop("cudaGraphInstantiate: flags are not simulated");
  *pGraphExec = allocate(sizeof **pGraphExec);
  Graph *copy = &(*pGraphExec)->graph;
  for (int i = 0; i < graph->branch_count; i++) {
    *APPEND(copy->branches, copy->branch_count) = stream_create(graph->branches[i]->gpu, false);
  }
  for (int i = 0; i < graph->node_count; i++) {
    Node node = graph->nodes[i];
    if (node.work != NULL) node.work = copy_of(node.work);
    *APPEND(copy->nodes, copy->node_count) = node;
  }
  return cudaSuccess;
}

EXPORT cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                                 unsigned long long flags) {
  return cudaGraphInstantiate(pGraphExec, graph, flags);
}

/* A simulated graph needs no upload, so this only checks the stream. */
EXPORT cudaError_t cudaGraphUpload(cudaGraphExec_t graphExec, cudaStream_t stream) {
  ENTER_CUDA;
  stream_mark(stream_of(stream, current_gpu));
  return graphExec == NULL ? cuda_fail(cudaErrorInvalidValue) : cudaSuccess;
}

EXPORT cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  ENTER_CUDA;
  const Graph *graph = &graphExec->graph;
  Stream *origin = stream_of(stream, current_gpu);
  stream_submit_wait(origin, graphExec->last_launch); /* one instance never overlaps itself */
  Mark start = stream_mark(origin), *marks = allocate((size_t)graph->node_count * sizeof *marks);
  for (int i = 0; i < graph->branch_count; i++) stream_submit_wait(graph->branches[i], start);

  for (int i = 0; i < graph->node_count; i++) {
    const Node *node = &graph->nodes[i];
    Stream *branch = graph->branches[node->branch];
    if (node->work != NULL) stream_submit(branch, copy_of(node->work));
    if (node->waits_for >= 0) stream_submit_wait(branch, marks[node->waits_for]);
    marks[i] = stream_mark(branch);
  }
  free(marks);

  for (int i = 0; i < graph->branch_count; i++) {
    stream_submit_wait(origin, stream_mark(graph->branches[i]));
  }
  graphExec->last_launch = stream_mark(origin);
  return cudaSuccess;
}

EXPORT cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  free_nodes(graph);
  free(graph);
  return cudaSuccess;
}

EXPORT cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  free_nodes(&graphExec->graph);
  free(graphExec);
  return cudaSuccess;
}
