// Makes one call to CUDA, NCCL or libc fail. The linker routes the program's calls through here.
#ifndef TESTS_HOST_FAILING_CALLS_H
#define TESTS_HOST_FAILING_CALLS_H

#include <nccl.h>

#include <string>

// Lets that many calls through, on any thread that is not spared, and fails the next.
void FailCallAfter(int calls);
void SpareThisThread();

// Fails all of this thread's later calls to CUDA, and hurries deadlines as below.
void LoseContext();

// Stops counting, and returns the call that failed, or nothing if there were too few.
std::string StopFailing();

// Whether the call is a collective one, whose peers then wait until their deadline. After such a
// failure, and until StopFailing, the seconds of a deadline pass at once.
bool StrandsPeers(const std::string &call);

// Every rank's ncclDevCommCreate returns this at once, until it is ncclSuccess again.
void RefuseDeviceComms(ncclResult_t result);

// The kinds of signal that the last ncclDevCommCreate required: "strong", "VA", both or none.
std::string RequiredSignals();

// The streams and pinned allocations that exist, which cudaMemGetInfo does not show.
int HostResources();

#endif
