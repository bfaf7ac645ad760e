/* Stream capture: while a stream captures, what is submitted to it becomes a node of a graph. */
#ifndef SIM_CUDA_GRAPH_H
#define SIM_CUDA_GRAPH_H

#include "tests/sim/machine/stream.h"

/* Returns the new node. With no work, it only marks the place. */
int graph_add_work(Stream *stream, Work *work);

/* Makes the stream wait for a node, joining the capture if it is not yet part of it. */
void graph_add_wait(Stream *stream, Graph *graph, int node);

#endif
