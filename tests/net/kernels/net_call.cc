#include "tests/net/kernels/net_call.h"

#include "samples/cli/ingress_router/reference.h"
#include "samples/cli/lib/convert.h"

sl_net_config SmallConfig() {
  sl_net_config config = {};
  config.links = 2;
  config.threads = 5;
  config.timeout_ms = 2000;
  return config;
}

sl_net_config RowConfig() {
  sl_net_config config = SmallConfig();
  config.inbox_bytes = kRowWords * sizeof(sl_u32);
  config.outbox_bytes = 16 * config.inbox_bytes;
  return config;
}

TestNet::TestNet(const sl_net_config &config)
    : TestChannel(Cluster(Link::kUnicast, UpTo(SL_MAX_RANKS, Link::kUnicast))), nets_(ranks()) {
  Create([&](sl_owner *owners) {
    return CreateNets(cluster().get()->comm, ranks(), &config, owners, nets_.data());
  });
}

void TestNet::NeedNodes(int least) const {
  if (nodes() < least) Skip("needs " + std::to_string(least) + " nodes");
}

void TestNet::WaitForNoFault() const {
  cluster().Wait();
  for (int rank = 0; rank < ranks(); rank++) Must(sl_check(owner(rank), nullptr));
}

BufferCall::BufferCall(const TestNet &net, Kernel<BufferArgs> kernel, sl_type type, size_t count)
    : KernelCall(net, kernel),
      net_(&net),
      type_(type),
      count_(count),
      input_(net.ranks() * Bytes()) {
  static sl_u32 calls = 0;
  Fill(calls++);
}

void BufferCall::Fill(sl_u32 seed) {
  for (int rank : everyone()) {
    for (size_t i = 0; i < count_; i++) Set(rank, i, Ordinary(Hash(seed, rank, i)));
  }
}

void BufferCall::Set(int rank, size_t index, float value) {
  element_set(input_.data(), (rank * count_) + index, type_, value);
}

float BufferCall::Get(int rank, size_t index) const {
  return element_get(input_.data(), (rank * count_) + index, type_);
}

std::vector<char> BufferCall::Input(int rank) const {
  const char *start = input_.data() + (rank * Bytes());
  return {start, start + Bytes()};
}

BufferCall &BufferCall::Upload() {
  for (int rank : everyone()) {
    const sl_net &net = net_->net(rank);
    unsigned blocks =
        full_grids || rank % 2 == 0 ? net.links * net.channel.ranks + rank : 1 + rank % 3;
    Prepare(rank, blocks, net.threads);
    char *data = ArrayOf(Input(rank), rank % 3 * sl_type_bytes(type_));
    args(rank) = {net, filter, op, sl_router_defaults(type_), data, count_, nullptr};
    if (!weights.empty()) args(rank).filter.weights = args(rank).router.weights = ArrayOf(weights);
  }
  return *this;
}

void BufferCall::Refill(sl_u32 seed) {
  Fill(~seed);
  for (int rank : everyone()) {
    net_->cluster().Use(rank);
    ::Upload(args(rank).data, Input(rank).data(), Bytes());
  }
}

std::vector<char> BufferCall::Model(sl_router router, sl_telemetry *telemetry) const {
  std::vector<char> out(Bytes());
  sl_telemetry unused;
  router.weights = weights.empty() ? nullptr : weights.data();
  router_reference_on_nodes(input_.data(), net_->ranks(), net_->nodes(), count_, type_, router,
                            out.data(), telemetry == nullptr ? &unused : telemetry, nullptr);
  return out;
}

std::vector<char> BufferCall::Sum() const { return Model(sl_router_defaults(type_)); }

testing::AssertionResult BufferCall::Gave(const std::vector<char> &want) const {
  for (int rank : everyone()) {
    std::vector<char> got = Output(rank);
    if (got == want) continue;
    size_t i = (std::mismatch(got.begin(), got.end(), want.begin()).first - got.begin()) /
               sl_type_bytes(type_);
    return testing::AssertionFailure()
           << "element " << i << " of " << count_ << " is " << element_get(got.data(), i, type_)
           << " on rank " << rank << ", not " << element_get(want.data(), i, type_);
  }
  return testing::AssertionSuccess();
}

RowCall::RowCall(const TestNet &net, sl_u32 hops, Flaw flaw) : KernelCall(net, kRows) {
  sl_u32 links = net.net(0).links;
  for (int rank = 0; rank < net.ranks(); rank++) {
    Prepare(rank, links, 1 + rank % 4);
    args(rank) = {net.net(rank), flaw, hops,
                  BlankArray<sl_u32>(size_t{links} * hops * net.nodes() * kRowWords)};
  }
}

testing::AssertionResult RowCall::Arrived() const {
  for (int rank : everyone()) {
    const sl_net &net = args(rank).net;
    sl_u32 hops = args(rank).hops;
    std::vector<sl_u32> got = Read(rank, &RowArgs::got);
    for (sl_u32 i = 0; i < got.size(); i++) {
      sl_u32 word = i % kRowWords, row = i / kRowWords, turn = row / net.nodes;
      int from = static_cast<int>(row % net.nodes);
      sl_u32 hop = turn % hops;
      sl_u32 want = word < RowWords(hop, from, net.node)
                        ? RowWord(net.channel.rank, turn / hops, hop, from, net.node, word)
                        : Untouched<sl_u32>();
      if (got[i] == want) continue;
      return testing::AssertionFailure()
             << "rank " << rank << " has a wrong row from node " << from << " in hop " << hop;
    }
  }
  return testing::AssertionSuccess();
}
