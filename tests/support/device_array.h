// Device memory between two guards, which every read checks.
#ifndef TESTS_SUPPORT_DEVICE_ARRAY_H
#define TESTS_SUPPORT_DEVICE_ARRAY_H

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "tests/support/outcome.h"

// What guards and unwritten elements are filled with.
constexpr int kUntouchedByte = 0xA5;

// Copies to the current device, and returns once a non-blocking stream would see the bytes.
inline void Upload(void *to, const void *from, size_t bytes) {
  Must(cudaMemcpy(to, from, bytes, cudaMemcpyHostToDevice));
  Must(cudaStreamSynchronize(nullptr));
}

// Uninitialised memory on the current device.
inline std::shared_ptr<char> Allocate(size_t bytes) {
  void *memory = nullptr;
  Must(cudaMalloc(&memory, bytes));
  return {static_cast<char *>(memory), cudaFree};
}

// What an element holds until a kernel writes it.
template <class T>
T Untouched() {
  T value;
  std::memset(&value, kUntouchedByte, sizeof value);
  return value;
}

template <class T>
class DeviceArray {
 public:
  // On the current device, starting `skew` bytes past a multiple of 16.
  explicit DeviceArray(const std::vector<T> &values, size_t skew = 0)
      : count_(values.size()), start_(kGuardBytes + skew) {
    std::vector<unsigned char> image(Bytes(), kUntouchedByte);
    if (count_ != 0) std::memcpy(&image[start_], values.data(), count_ * sizeof(T));
    memory_ = Allocate(image.size());
    Upload(memory_.get(), image.data(), image.size());
  }

  explicit DeviceArray(size_t count, size_t skew = 0)
      : DeviceArray(std::vector<T>(count, Untouched<T>()), skew) {}

  T *get() const { return reinterpret_cast<T *>(memory_.get() + start_); }
  size_t size() const { return count_; }

  std::vector<T> Read() const {
    std::vector<unsigned char> image(Bytes());
    Must(cudaMemcpy(image.data(), memory_.get(), image.size(), cudaMemcpyDeviceToHost));
    auto intact = [](const unsigned char *guard, size_t bytes) {
      return std::all_of(guard, guard + bytes, [](int byte) { return byte == kUntouchedByte; });
    };
    EXPECT_TRUE(intact(image.data(), start_)) << "a kernel wrote before the array";
    EXPECT_TRUE(intact(&image[Bytes() - kGuardBytes], kGuardBytes)) << "a kernel wrote past it";

    std::vector<T> values(count_);
    if (count_ != 0) std::memcpy(values.data(), &image[start_], count_ * sizeof(T));
    return values;
  }

 private:
  static constexpr size_t kGuardBytes = 64;

  size_t Bytes() const { return start_ + (count_ * sizeof(T)) + kGuardBytes; }

  size_t count_;
  size_t start_;
  std::shared_ptr<char> memory_;
};

// Skips the test unless the current device can allocate this much.
inline void NeedFreeMemory(size_t bytes) {
  size_t available = 0;
  size_t total = 0;
  Must(cudaMemGetInfo(&available, &total));
  if (available < bytes + (size_t{256} << 20)) {
    Skip("needs " + std::to_string(bytes >> 20) + " MiB of free device memory");
  }
}

#endif
