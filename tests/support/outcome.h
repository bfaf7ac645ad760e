// Ways for a helper to end the running test.
#ifndef TESTS_SUPPORT_OUTCOME_H
#define TESTS_SUPPORT_OUTCOME_H

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>
#include <nccl.h>
#include <sluice/host.h>

#include <stdexcept>
#include <string>

// Ends the test as skipped. GoogleTest takes this exception for a result already reported.
[[noreturn]] inline void Skip(const std::string &reason) {
  [&] { GTEST_SKIP() << reason; }();
  throw testing::AssertionException(
      testing::TestPartResult(testing::TestPartResult::kSkip, __FILE__, __LINE__, reason.c_str()));
}

// Each ends the test as failed unless the call succeeded.
inline void Must(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

inline void Must(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error(ncclGetErrorString(result));
}

inline void Must(sl_status status) {
  if (status != SL_OK) throw std::runtime_error(sl_last_error());
}

// Whether a message names its cause.
inline testing::AssertionResult Mentions(const std::string &message, const std::string &part) {
  if (message.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << message << "\" lacks \"" << part << '"';
}

// Whether a host call returned this status, with a message that has these words.
inline testing::AssertionResult FailsWith(sl_status got, sl_status want, const std::string &words) {
  if (got == want) return Mentions(sl_last_error(), words);
  return testing::AssertionFailure() << "status " << got << ", not " << want << " for " << words;
}

#endif
