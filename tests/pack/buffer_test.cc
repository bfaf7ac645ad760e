// Loads and stores on ordinary buffers of any length and alignment.
#include "tests/pack/kernels/arithmetic.h"
#include "tests/support/typed.h"

namespace {

class Buffer : public TypedTest {
 protected:
  static sl_pack Stored(sl_u64 index) {
    return {{Hash(index, 0), Hash(index, 1), Hash(index, 2), Hash(index, 3)}};
  }

  // Loads and stores the given packs, which cover the buffer and may lie outside it.
  static void ExpectOnlyTheBufferIsTouched(size_t count, size_t skew,
                                           const std::vector<sl_u64> &indices) {
    SCOPED_TRACE(testing::Message() << count << " elements, " << skew << " bytes off");
    size_t bytes = count * sl_type_bytes(type());
    std::vector<unsigned char> source(bytes);
    for (size_t i = 0; i < bytes; i++) source[i] = Hash(i) | 1;
    DeviceArray<unsigned char> from(source, skew);
    DeviceArray<unsigned char> to(bytes, skew);

    std::vector<BufferCase> cases;
    cases.reserve(indices.size());
    for (sl_u64 index : indices) {
      cases.push_back({from.get(), to.get(), index, count, Stored(index), {}});
    }
    std::vector<unsigned char> stored(bytes);
    for (const BufferCase &c : Evaluate(BufferKernel(type()), cases)) {
      sl_pack loaded = {};
      if (c.index < (bytes + SL_PACK_BYTES - 1) / SL_PACK_BYTES) {
        size_t at = c.index * SL_PACK_BYTES;
        size_t inside = std::min<size_t>(SL_PACK_BYTES, bytes - at);
        std::memcpy(&loaded, &source[at], inside);
        std::memcpy(&stored[at], &c.pack, inside);
      }
      EXPECT_EQ(c.loaded, loaded) << "pack " << c.index;
    }
    EXPECT_EQ(to.Read(), stored);
  }
};

TEST_P(Buffer, TailsAreZeroAndUnwrittenAtEveryAlignment) {
  for (size_t skew : {0, 2, 4, 8, 12}) {
    if (skew % sl_type_bytes(type()) != 0) continue;
    for (int count = 0; count <= (2 * elements()) + 1; count++) {
      ExpectOnlyTheBufferIsTouched(count, skew, {0, 1, 2, 3});
    }
  }
}

TEST_P(Buffer, IndexMinusOneIsPastTheEnd) {
  ExpectOnlyTheBufferIsTouched(elements(), 0, {0, ~0ULL});
}

TEST_P(Buffer, ReachesPast4GiB) {
  constexpr size_t kFar = size_t{1} << 32;
  constexpr size_t kBytes = kFar + (2 * sizeof(sl_pack));
  NeedFreeMemory(kBytes);
  std::shared_ptr<char> memory = Allocate(kBytes);
  std::array<sl_pack, 2> far = {Stored(1), Stored(2)};
  Upload(memory.get() + kFar, far.data(), sizeof far);

  // A whole pack, then a tail of four bytes.
  sl_u64 index = kFar / SL_PACK_BYTES;
  sl_u64 count = (kFar + SL_PACK_BYTES + 4) / sl_type_bytes(type());
  std::vector<BufferCase> cases = {{memory.get(), memory.get(), index, count, Stored(3), {}},
                                   {memory.get(), memory.get(), index + 1, count, Stored(4), {}}};
  cases = Evaluate(BufferKernel(type()), cases);
  EXPECT_EQ(cases[0].loaded, Stored(1));
  EXPECT_EQ(cases[1].loaded, (sl_pack{{Stored(2).word[0], 0, 0, 0}}));

  Must(cudaMemcpy(far.data(), memory.get() + kFar, sizeof far, cudaMemcpyDeviceToHost));
  sl_pack tail = Stored(2);
  tail.word[0] = Stored(4).word[0];
  EXPECT_EQ(far[0], Stored(3));
  EXPECT_EQ(far[1], tail);
}

INSTANTIATE_TEST_SUITE_P(, Buffer, testing::ValuesIn(kTypes), ByName());

}  // namespace
