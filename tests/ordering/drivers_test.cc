// Runs the driver whose PTX file $DRIVER names. Each has the suite of its name.
#include <cstdlib>
#include <fstream>
#include <iterator>

#include "tests/net/kernels/net_call.h"
#include "tests/ordering/kernels/driver.h"
#include "tests/support/user_window.h"

namespace {

Kernel<DriverArgs> LoadDriver() {
  const char *path = std::getenv("DRIVER");
  std::ifstream file(path == nullptr ? "" : path);
  if (!file) throw std::runtime_error("DRIVER must name a driver's PTX file");
  std::string ptx(std::istreambuf_iterator<char>(file), {});
  cudaLibrary_t library = nullptr;
  cudaKernel_t kernel = nullptr;
  Must(cudaLibraryLoadData(&library, ptx.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  Must(cudaLibraryGetKernel(&kernel, library, "driver"));
  return reinterpret_cast<Kernel<DriverArgs>>(kernel);
}

// With multicast where the GPUs have it.
Cluster TwoGpus() {
  int major = 0;
  Must(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
  return {major < 9 ? Link::kUnicast : Link::kMulticast, kRanks};
}

using Input = std::function<sl_pack(int rank, sl_u32 pack)>;

// Whole numbers below 1024, whose sums are exact in any order.
sl_pack Whole(int rank, sl_u32 pack) {
  std::vector<float> values(4);
  for (int e = 0; e < 4; e++) values[e] = static_cast<float>(Hash(rank, pack, e) % 1024);
  return PackOf(values, SL_F32);
}

class DriverCall : public KernelCall<DriverArgs> {
 public:
  DriverCall(const TestChannel &channel, unsigned blocks, unsigned threads, sl_u32 packs,
             const Input &input = Whole)
      : KernelCall(channel, LoadDriver()) {
    for (int rank : everyone()) {
      Prepare(rank, blocks, threads);
      std::vector<sl_pack> in(packs);
      for (sl_u32 i = 0; i < packs; i++) in[i] = input(rank, i);
      args(rank).net.channel = channel[rank];
      args(rank).in = ArrayOf(in);
      args(rank).out = BlankArray<sl_pack>(packs);
      args(rank).packs = packs;
      args(rank).router = sl_router_defaults(SL_F32);
    }
  }

  void Use(const UserWindow &window) {
    for (int rank : everyone()) args(rank).window = window.View(rank, 0);
  }

  void Run() const {
    RunAll();
    for (int rank : everyone()) Must(sl_check(channel().owner(rank), nullptr));
  }

  // Of the first `elements` in each pack, less the values above the router's limit.
  void ExpectSums(int elements = 4) const {
    for (int rank : everyone()) {
      std::vector<sl_pack> out = Read(rank, &DriverArgs::out);
      for (sl_u32 i = 0; i < out.size(); i++) {
        for (int e = 0; e < elements; e++) {
          float sum = 0;
          for (int source : everyone()) sum += IsBad(source, i, e) ? 0 : Value(source, i, e);
          ASSERT_EQ(Element(out[i], e, SL_F32), sum) << "pack " << i << " on rank " << rank;
        }
      }
    }
  }

  // Routes with a limit that drops half the values, several times over.
  void ExpectCounts() {
    constexpr sl_u64 kCalls = 3;
    sl_u64 dropped = 0;
    for (int rank : everyone()) {
      cluster().Use(rank);
      set_prepared(rank);
      args(rank).router.limit = 511;
      args(rank).router.telemetry = ArrayOf(std::vector<sl_telemetry>(1));
      for (sl_u32 i = 0; i < Floats(args(0).packs); i++) dropped += IsBad(rank, i / 4, i % 4);
    }
    for (sl_u64 call = 1; call < kCalls; call++) LaunchAll();
    Run();
    ExpectSums();
    for (int rank : everyone()) {
      EXPECT_EQ(ReadArray<sl_telemetry>(rank, args(rank).router.telemetry)[0].dropped,
                kCalls * dropped);
    }
  }

 private:
  static float Value(int rank, sl_u32 pack, sl_u32 e) {
    return Element(Whole(rank, pack), static_cast<int>(e), SL_F32);
  }

  bool IsBad(int rank, sl_u32 pack, sl_u32 e) const {
    return Value(rank, pack, e) > args(0).router.limit;
  }
};

TEST(Rounds, KeepTheirOwnPacks) {
  TestChannel channel(TwoGpus(), Config(4));
  DriverCall call(channel, 2, 2, 4 * 8);
  call.Run();
  call.ExpectSums();
}

TEST(Rounds, OfSeveralBlocksRecordOneFault) {
  TestChannel channel(TwoGpus(), Hasty(Config(4)));
  DriverCall(channel, 4, 1, 4).RunOn({0});
  EXPECT_EQ(channel.Fault(0).status, SL_TIMEOUT);
  EXPECT_EQ(channel.Missing(0), std::vector{1});
}

TEST(Refresh, OverwritesNoLaterPack) {
  TestChannel channel(TwoGpus(), Config(8, SL_LL));
  SetEpochs(channel, 8, 0x80000000U - 2);
  DriverCall call(channel, 2, 4, 8 * 4);
  call.Run();
  call.ExpectSums();
}

TEST(MixedSends, LoseNoMulticastToAnEarlierUnicast) {
  TestChannel channel(TwoGpus(), Hasty(Config(8, SL_LL)));
  DriverCall call(channel, 2, 4, 8 * 12);
  call.Run();
  call.ExpectSums();
}

TEST(Tiles, KeepTheirOwnPieces) {
  TestChannel channel(TwoGpus(), WithTiles(Config(0), 1));
  DriverCall call(channel, 1, 4, 12 * kRanks);
  call.Run();
  call.ExpectSums();
}

TEST(Signal, CoversTheStoresBeforeIt) {
  constexpr sl_u32 kLanes = 16;
  TestChannel channel(TwoGpus(), Config(kLanes));
  UserWindow window(channel.cluster(), size_t{kLanes} * kRanks * SL_PACK_BYTES);
  DriverCall call(channel, 4, kLanes / 4, kLanes);
  call.Use(window);
  call.Run();
  call.ExpectSums();
}

TEST(NextCall, CoversTheGridsStoresAndResets) {
  TestChannel channel(TwoGpus(), Config(6));
  DriverCall call(channel, 2, 3, 6 * 5);
  call.Run();
  call.ExpectSums();
}

TEST(Telemetry, HasEveryBlocksCounts) {
  TestChannel channel(TwoGpus(), Config(4));
  DriverCall(channel, 2, 2, 4 * 3).ExpectCounts();
}

// A thread passes on the counts of every second node, in a round for each.
TEST(Net, HasEveryNodesCounts) {
  sl_net_config config = SmallConfig();
  config.links = 1;
  config.threads = 2;
  TestNet net(config);
  net.NeedNodes(5);
  DriverCall call(net, kRanks, config.threads, kRanks * config.threads);
  for (int rank : call.everyone()) call.args(rank).net = net.net(rank);
  call.ExpectCounts();
}

TEST(Line, IsWholeOnceItsCounterIs) {
  TestChannel channel(TwoGpus(), Config(32, SL_COUNTED));
  DriverCall call(channel, 2, 16, 32);
  call.Run();
  call.ExpectSums(3);
}

// A row's values are one power of two, so their norm is 1 unless another row's squares get in.
void ExpectUnitNorms(bool quantizes, bool gathers_codes = false) {
  constexpr sl_u32 kTokens = 5, kRow = 64;
  unsigned threads = gathers_codes ? TileThreads(kRanks) : 64;
  TestChannel channel(TwoGpus(), WithTiles(Config(0), 2 * kTokens));
  DriverCall call(channel, 2, threads, kTokens * kRow, [](int, sl_u32 pack) {
    return PackOf({static_cast<float>(1U << (pack / kRow))}, SL_F32);
  });
  for (int rank : call.everyone()) {
    call.Prepare(rank, 2, threads);
    sl_norm &norm = call.args(rank).norm;
    norm.tokens = kTokens;
    norm.hidden = static_cast<sl_u32>(Floats(kRow));
    norm.gain = call.ArrayOf(std::vector<float>(norm.hidden, 1));
    norm.out = call.args(rank).out;
    norm.codes = quantizes ? call.BlankArray<char>(Floats(kTokens * kRow)) : nullptr;
    norm.scales = call.BlankArray<float>(kTokens);
  }
  call.Run();
  for (int rank : call.everyone()) {
    if (!gathers_codes) {
      for (sl_pack pack : call.Read(rank, &DriverArgs::out)) ASSERT_EQ(pack, PackOf({1}, SL_F32));
    }
    if (!quantizes) continue;
    for (char code : call.ReadArray<char>(rank, call.args(rank).norm.codes))
      ASSERT_EQ(code, 0x7E);  // 448
    for (float scale : call.ReadArray<float>(rank, call.args(rank).norm.scales))
      ASSERT_FLOAT_EQ(scale, 1 / 448.0F);
  }
}

TEST(Norm, KeepsEachRowsSquares) { ExpectUnitNorms(false); }
TEST(Norm, KeepsEachRowsPeak) { ExpectUnitNorms(true); }
TEST(SequenceParallel, ReusesItsSlots) { ExpectUnitNorms(true, true); }

sl_pack Repeated(float first, float others, sl_type type) {
  sl_pack pack = {};
  size_t bytes = sl_type_bytes(type);
  for (int e = 0; e < sl_elements(type); e++) {
    double value = e == 0 ? first : others;
    auto whole = static_cast<sl_u64>(value);
    if (type <= SL_BF16) {
      SetElement(pack, e, type, static_cast<float>(value));
    } else {
      const void *bits = type == SL_F64 ? static_cast<const void *>(&value) : &whole;
      std::memcpy(reinterpret_cast<char *>(&pack) + (e * bytes), bits, bytes);
    }
  }
  return pack;
}

TEST(Window, LosesNoAddOrStore) {
  constexpr size_t kPacks = size_t{2} * SL_BYTES;
  TestChannel channel(TwoGpus(), Config(1));
  UserWindow window(channel.cluster(), kPacks * SL_PACK_BYTES);
  for (int rank = 0; rank < kRanks; rank++) window.Write(rank, 0, std::vector<sl_pack>(kPacks));
  DriverCall call(channel, 1, 1, SL_BYTES,
                  [](int, sl_u32 type) { return Repeated(1, 1, static_cast<sl_type>(type)); });
  call.Use(window);
  call.Run();
  std::vector<sl_pack> got = window.Read(0, 0, kPacks);
  for (sl_type type : {SL_F32, SL_F16, SL_BF16, SL_F64, SL_U32, SL_U64}) {
    size_t added = size_t{2} * type;
    EXPECT_EQ(got[added], Repeated(2 * kRanks, kRanks, type)) << "type " << type;
    EXPECT_EQ(got[added + 1], Repeated(1, 0, type)) << "type " << type;
  }
  EXPECT_EQ(Element(got[size_t{2} * SL_I32], 0, SL_BF16), kRanks);
}

}  // namespace
