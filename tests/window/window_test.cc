// Masked loads, stores and adds on a user's own symmetric buffer.
#include "tests/window/kernels/window.h"

#include <cmath>
#include <memory>
#include <tuple>

#include "tests/support/user_window.h"
#include "tests/support/values.h"

namespace {

constexpr int kPacks = 256;  // one for each mask
constexpr sl_u32 kAll = 0xFF;
constexpr sl_u64 kNowhere = 1ULL << 50;  // an index that faults if it is used
constexpr size_t k4GiB = size_t{1} << 32;

WindowCase Case(Access access, int peer, sl_u64 index, sl_u32 keep, sl_pack pack = {}) {
  return {access, peer, index, keep, pack, SetOf(FirstRanks(SL_MAX_RANKS)), nullptr, {}};
}

// Each rank's copy has kPacks packs under test and a guard on either side. The fixture keeps what
// they should hold: a test updates that, and ExpectCopies compares it with the devices.
class Window : public testing::TestWithParam<std::tuple<Link, sl_type>> {
 protected:
  static Link link() { return std::get<Link>(GetParam()); }
  static sl_type type() { return std::get<sl_type>(GetParam()); }
  static int elements() { return sl_elements(type()); }

  // Whole numbers, whose sums are exact in any order.
  static sl_pack Small(sl_u32 seed) {
    sl_pack pack = {};
    for (int e = 0; e < elements(); e++) {
      SetElement(pack, e, type(), static_cast<float>(1 + (Hash(seed, e) % 9)));
    }
    return pack;
  }

  static sl_pack Merge(sl_pack kept, sl_pack otherwise, sl_u32 keep) {
    for (int e = 0; e < elements(); e++) {
      if (Selects(keep, e)) SetElementBits(otherwise, e, type(), ElementBits(kept, e, type()));
    }
    return otherwise;
  }

  static sl_pack Fma(sl_pack sum, float weight, sl_pack value) {
    for (int e = 0; e < elements(); e++) {
      SetElement(sum, e, type(), Element(sum, e, type()) + (weight * Element(value, e, type())));
    }
    return sum;
  }

  // The packs under test start `offset` bytes into the buffer.
  void Open(int ranks, size_t offset = 4096 + 48) {
    offset_ = offset;
    window_ = std::make_unique<UserWindow>(Cluster(link(), ranks),
                                           offset + ((kPacks + 1) * sizeof(sl_pack)));
    copies_.resize(ranks);
    for (int rank = 0; rank < ranks; rank++) {
      for (int i = 0; i < kPacks + 2; i++) copies_[rank].push_back(Small(Hash(rank, i)));
    }
    Commit();
  }

  int ranks() const { return static_cast<int>(copies_.size()); }
  int last() const { return ranks() - 1; }
  const UserWindow &window() const { return *window_; }
  sl_pack &At(int rank, size_t index) { return copies_[rank][index + 1]; }

  // Makes the device hold what the fixture does.
  void Commit() const {
    for (int r = 0; r < ranks(); r++) window().Write(r, offset_ - sizeof(sl_pack), copies_[r]);
  }

  // Runs the cases at once on a rank, through a view that starts `before` bytes early.
  std::vector<WindowCase> Run(int rank, std::vector<WindowCase> cases, size_t before = 0) const {
    sl_window view = window().View(rank, offset_ - before);
    for (WindowCase &c : cases) c.window = view;
    window().cluster().Use(rank);
    return Evaluate(WindowKernel(type()), cases);
  }

  sl_pack SumOfAll(size_t index) {
    sl_pack sum = {};
    for (int rank = 0; rank < ranks(); rank++) sum = Fma(sum, 1, At(rank, index));
    return sum;
  }

  // Every kind of access, on packs 0 to 5.
  void ExpectEveryAccessWorks(size_t before) {
    sl_u64 first = before / sizeof(sl_pack);
    std::vector<WindowCase> got =
        Run(0,
            {Case(Access::kLoad, last(), first, kAll), Case(Access::kSum, 0, first + 1, kAll),
             Case(Access::kMulticastSum, 0, first + 2, kAll),
             Case(Access::kStore, last(), first + 3, kAll, Small(1)),
             Case(Access::kAdd, last(), first + 4, kAll, Small(2)),
             Case(Access::kMulticastStore, 0, first + 5, kAll, Small(3))},
            before);
    EXPECT_EQ(got[0].pack, At(last(), 0));
    EXPECT_EQ(got[1].pack, SumOfAll(1));
    EXPECT_EQ(got[2].pack, SumOfAll(2));
    At(last(), 3) = Small(1);
    At(last(), 4) = Fma(At(last(), 4), 1, Small(2));
    for (int rank = 0; rank < ranks(); rank++) At(rank, 5) = Small(3);
  }

  void ExpectCopies() const {
    for (int rank = 0; rank < ranks(); rank++) {
      std::vector<sl_pack> got = window().Read(rank, offset_ - sizeof(sl_pack), kPacks + 2);
      for (int i = 0; i < kPacks + 2; i++) {
        ASSERT_EQ(got[i], copies_[rank][i]) << "pack " << i - 1 << " of rank " << rank;
      }
    }
  }

 private:
  std::unique_ptr<UserWindow> window_;
  size_t offset_ = 0;
  std::vector<std::vector<sl_pack>> copies_;
};

TEST_P(Window, AViewKnowsItsRankAndHasMulticastIfAskedFor) {
  Open(UpTo(3, link()));
  for (int rank = 0; rank < ranks(); rank++) {
    sl_window view = window().View(rank, 0);
    EXPECT_EQ(view.rank, rank);
    EXPECT_EQ(view.ranks, ranks());
    EXPECT_TRUE(view.multicast != nullptr || link() != Link::kMulticast);
  }
}

TEST_P(Window, LoadGivesTheSelectedElementsAndZeroForTheRest) {
  Open(UpTo(3, link()));
  std::vector<WindowCase> cases(kPacks);
  for (int i = 0; i < kPacks; i++) cases[i] = Case(Access::kLoad, i % ranks(), i, i);
  for (int rank = 0; rank < ranks(); rank++) {
    for (const WindowCase &c : Run(rank, cases)) {
      ASSERT_EQ(c.pack, Merge(At(c.peer, c.index), {}, c.keep)) << "mask " << c.keep;
    }
  }
  ExpectCopies();
}

TEST_P(Window, StoreWritesOnlyTheSelectedElementsOfThePeer) {
  Open(UpTo(3, link()));
  std::vector<WindowCase> cases(kPacks);
  for (int i = 0; i < kPacks; i++) {
    sl_pack bits = {{Hash(i), 0xFFFFFFFF, 0x80000001, Hash(i, 1)}};
    cases[i] = Case(Access::kStore, i % ranks(), i, i, bits);
    At(i % ranks(), i) = Merge(bits, At(i % ranks(), i), i);
  }
  Run(last(), cases);
  ExpectCopies();
}

TEST_P(Window, ThreadsMayStoreDifferentElementsOfOnePack) {
  Open(UpTo(2, link()));
  std::vector<WindowCase> cases;
  for (int e = 0; e < elements(); e++) {
    cases.push_back(Case(Access::kStore, last(), 7, 1U << e, OrdinaryPack(e, type())));
    At(last(), 7) = Merge(cases.back().pack, At(last(), 7), 1U << e);
  }
  Run(0, cases);
  ExpectCopies();
}

TEST_P(Window, AddLeavesMaskedElementsAloneWhateverEitherSideHolds) {
  Open(UpTo(3, link()));
  sl_pack fragile = PackOf({-0.0F, kInf, 0}, type());
  SetElementBits(fragile, 3, type(), 1);
  std::vector<WindowCase> cases(kPacks);
  for (int i = 0; i < kPacks; i++) {
    At(i % ranks(), i) = Merge(At(i % ranks(), i), fragile, i);
    cases[i] = Case(Access::kAdd, i % ranks(), i, i, Merge(Small(i), PackOf({kNaN}, type()), i));
  }
  Commit();
  Run(0, cases);
  for (const WindowCase &c : cases) {
    At(c.peer, c.index) = Merge(Fma(At(c.peer, c.index), 1, c.pack), fragile, c.keep);
  }
  ExpectCopies();
}

TEST_P(Window, AddsFromManyThreadsAllLand) {
  Open(UpTo(2, link()));
  sl_pack ones = PackOf({1}, type());
  std::vector<WindowCase> cases(100);
  for (size_t i = 0; i < cases.size(); i++) {
    cases[i] = Case(Access::kAdd, last(), 3, i % 2 == 0 ? kAll : Hash(i), ones);
  }
  for (int rank = 0; rank < ranks(); rank++) {
    for (const WindowCase &c : Run(rank, cases)) {
      At(last(), 3) = Fma(At(last(), 3), 1, Merge(ones, {}, c.keep));
    }
  }
  ExpectCopies();
}

TEST_P(Window, SumPullsTheChosenRanksInOrderByTheirWeights) {
  Open(UpTo(11, link()));
  std::vector<float> weights(ranks());
  std::vector<WindowCase> cases(kPacks);
  for (int rank = 0; rank < ranks(); rank++) {
    weights[rank] = rank == 1 ? kNaN : Ordinary(Hash(rank));
    for (int i = 0; i < kPacks; i++) At(rank, i) = OrdinaryPack(Hash(rank, i), type());
  }
  window().cluster().Use(last());
  DeviceArray<float> table(weights);
  for (int i = 0; i < kPacks; i++) {
    cases[i] = Case(Access::kSum, 0, i, i);
    cases[i].sources = {{Hash(i) & ~2ULL, ~0ULL}};
    cases[i].weights = table.get();
    for (int rank = 0; rank < ranks(); rank++) {
      At(rank, i) = Merge(At(rank, i), PackOf({kNaN, kInf}, type()),
                          Contains(cases[i].sources, rank) ? i : 0);
    }
  }
  Commit();

  for (const WindowCase &c : Run(last(), cases)) {
    sl_pack want = {};
    for (int e = 0; e < elements(); e++) {
      float sum = 0;
      for (int rank = 0; rank < ranks(); rank++) {
        if (!Selects(c.keep, e) || !Contains(c.sources, rank)) continue;
        sum = std::fma(weights[rank], Element(At(rank, c.index), e, type()), sum);
      }
      SetElement(want, e, type(), sum);
    }
    ASSERT_EQ(c.pack, want) << "mask " << c.keep;
  }
}

TEST_P(Window, MulticastStoreReachesEveryCopyIfKept) {
  Open(UpTo(8, link()));
  std::vector<WindowCase> cases(kPacks);
  for (int i = 0; i < kPacks; i++) {
    sl_pack bits = {{Hash(i), 0xFFFFFFFF, 0x80000001, 0x7F800001}};
    cases[i] = Case(Access::kMulticastStore, 0, i, i % 3, bits);
    for (int rank = 0; rank < ranks() && i % 3 != 0; rank++) At(rank, i) = bits;
  }
  Run(last(), cases);
  ExpectCopies();
}

TEST_P(Window, MulticastSumAddsEveryCopyAndMasksNan) {
  Open(UpTo(8, link()));
  std::vector<WindowCase> cases(kPacks);
  for (int i = 0; i < kPacks; i++) {
    At(last(), i) = Merge(At(last(), i), PackOf({kNaN, kInf}, type()), i);
    cases[i] = Case(Access::kMulticastSum, 0, i, i);
  }
  Commit();
  for (const WindowCase &c : Run(0, cases)) {
    ASSERT_EQ(c.pack, Merge(SumOfAll(c.index), {}, c.keep)) << "mask " << c.keep;
  }
}

TEST_P(Window, MulticastSumAccumulatesInFp32) {
  Open(3);
  for (int rank = 0; rank < 3; rank++) {
    // In 16 bits, 1 is lost beside 4096 in at least one of the three orders.
    std::vector<float> values = {4096, 1, -4096};
    std::rotate(values.begin(), values.begin() + rank, values.end());
    At(rank, 0) = PackOf(values, type());
  }
  Commit();
  EXPECT_EQ(Run(1, {Case(Access::kMulticastSum, 0, 0, kAll)})[0].pack, PackOf({1}, type()));
}

TEST_P(Window, APeerOutsideTheWindowIsMaskedOut) {
  Open(UpTo(2, link()));
  std::vector<WindowCase> cases;
  for (Access access : {Access::kLoad, Access::kStore, Access::kAdd}) {
    for (int peer : {-1, ranks(), SL_MAX_RANKS}) {
      for (sl_u32 keep : {kAll, 1U}) cases.push_back(Case(access, peer, 0, keep, Small(0)));
    }
  }
  for (const WindowCase &c : Run(0, cases)) {
    EXPECT_EQ(c.pack, c.access == Access::kLoad ? sl_pack{} : Small(0));
  }
  ExpectCopies();
}

TEST_P(Window, ACallThatSelectsNothingTouchesNoMemory) {
  Open(UpTo(2, link()));
  std::vector<WindowCase> reads = {Case(Access::kLoad, 0, kNowhere, 0, Small(0)),
                                   Case(Access::kSum, 0, kNowhere, 0, Small(0)),
                                   Case(Access::kMulticastSum, 0, kNowhere, 0, Small(0)),
                                   Case(Access::kSum, 0, kNowhere, kAll, Small(0))};
  reads.back().sources = SetOf({ranks(), SL_MAX_RANKS - 1});
  for (const WindowCase &c : Run(0, reads)) EXPECT_EQ(c.pack, sl_pack{});
  Run(0, {Case(Access::kStore, 0, kNowhere, 0), Case(Access::kAdd, 0, kNowhere, 0),
          Case(Access::kMulticastStore, 0, kNowhere, 0)});
  ExpectCopies();
}

TEST_P(Window, AViewMayStartPast4GiB) {
  Open(UpTo(2, link()), k4GiB + 32);
  ExpectEveryAccessWorks(0);
  ExpectCopies();
}

TEST_P(Window, AnIndexMayReachPast4GiB) {
  Open(UpTo(2, link()), k4GiB + 32);
  ExpectEveryAccessWorks(k4GiB + 32);
  ExpectCopies();
}

INSTANTIATE_TEST_SUITE_P(, Window,
                         testing::Combine(testing::ValuesIn(kLinks), testing::ValuesIn(kTypes)),
                         ByName());

TEST(NcclWindowView, RefusesBadArgumentsWithTheCause) {
  UserWindow window(Cluster(Link::kUnicast, 1), 4096);
  sl_window view;
  EXPECT_TRUE(FailsWith(NcclWindow(window.device_comm(0), window.handle(0), 8, &view), SL_INVALID,
                        "offset 8 is not a multiple of 16"));
  EXPECT_TRUE(FailsWith(NcclWindow(window.device_comm(0), nullptr, 0, &view), SL_INVALID,
                        "window is null"));
  EXPECT_EQ(NcclWindow(nullptr, window.handle(0), 0, &view), SL_INVALID);
  EXPECT_EQ(NcclWindow(window.device_comm(0), window.handle(0), 0, nullptr), SL_INVALID);
}

}  // namespace
