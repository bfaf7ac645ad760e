// A router that NVRTC compiles for one type and algorithm gives the reference's result.
#include <nvrtc.h>

#include <cstring>
#include <fstream>

#include "samples/cli/ingress_router/reference.h"
#include "samples/cli/lib/convert.h"
#include "tests/support/test_channel.h"

namespace {

constexpr size_t kCount = 1003;  // several rounds, and a last pack that is partly filled
constexpr sl_u32 kLanes = 64;
constexpr int kThreads = 32;

void Need(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) throw std::runtime_error(nvrtcGetErrorString(result));
}

// The kernel that the manual shows.
std::string Source() {
  std::string page;
  std::getline(std::ifstream("docs/install.md"), page, '\0');
  const std::string fence = "```c\n";
  size_t start = page.find(fence, page.find("## NVRTC"));
  if (start == std::string::npos) throw std::runtime_error("docs/install.md has no NVRTC kernel");
  start += fence.size();
  return page.substr(start, page.find("```", start) - start);
}

// PTX for the current device. NVRTC sees no directory but the kit's, and must have nothing to say.
std::string Compile(const std::string &type, const std::string &algorithm) {
  int device = 0, major = 0;
  Must(cudaGetDevice(&device));
  Must(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  const std::array<std::string, 2> literals = {"-DTYPE=" + type, "-DALGORITHM=" + algorithm};
  const std::array<const char *, 4> options = {"-Iinclude",
                                               major < 9 ? "-arch=compute_80" : "-arch=compute_90",
                                               literals[0].c_str(), literals[1].c_str()};
  nvrtcProgram program = nullptr;
  Need(nvrtcCreateProgram(&program, Source().c_str(), "route.cu", 0, nullptr, nullptr));
  nvrtcResult result = nvrtcCompileProgram(program, options.size(), options.data());

  size_t bytes = 0;
  Need(nvrtcGetProgramLogSize(program, &bytes));
  std::vector<char> log(bytes + 1);
  Need(nvrtcGetProgramLog(program, log.data()));
  EXPECT_STREQ(log.data(), "");
  Need(result);

  Need(nvrtcGetPTXSize(program, &bytes));
  std::string ptx(bytes, '\0');
  Need(nvrtcGetPTX(program, ptx.data()));
  Need(nvrtcDestroyProgram(&program));
  return ptx;
}

// Each rank's elements in turn, with a bad value here and there.
std::vector<char> Input(int ranks, sl_type type) {
  std::vector<char> in(ranks * kCount * sl_type_bytes(type));
  const std::array<float, 3> bad = {kNaN, -kInf, 2 * sl_router_defaults(type).limit};
  for (size_t i = 0; i < ranks * kCount; i++) {
    element_set(in.data(), i, type, i % 37 == 5 ? bad[i % bad.size()] : Ordinary(Hash(i)));
  }
  return in;
}

void ExpectRouted(const void *kernel, Link link, sl_type type, sl_policy policy) {
  TestChannel channel(Cluster(link, UpTo(4, link)), SL_SENTINEL, kLanes);
  const Cluster &cluster = channel.cluster();
  const std::vector<char> in = Input(channel.ranks(), type);
  const size_t bytes = in.size() / channel.ranks();
  sl_router router = sl_router_defaults(type);
  router.policy = policy;
  router.mean = true;

  std::vector<char> want(bytes);
  sl_telemetry counted;
  router_reference(in.data(), channel.ranks(), kCount, type, router, want.data(), &counted);
  ASSERT_GT(counted.dropped, 0U);

  std::vector<DeviceArray<char>> data;
  std::vector<DeviceArray<sl_telemetry>> telemetry;
  std::vector<unsigned> blocks(channel.ranks());
  for (int rank = 0; rank < channel.ranks(); rank++) {
    cluster.Use(rank);
    data.emplace_back(std::vector<char>(&in[rank * bytes], &in[rank * bytes] + bytes));
    telemetry.emplace_back(std::vector<sl_telemetry>(1));
    Must(sl_grid(kernel, kThreads, 0, kLanes, cluster.get()->sharers, &blocks[rank]));
  }
  for (int rank = 0; rank < channel.ranks(); rank++) {
    sl_channel mine = channel[rank];
    void *buffer = data[rank].get();
    sl_u64 count = kCount;
    router.telemetry = telemetry[rank].get();
    std::array<void *, 4> arguments = {&mine, &router, static_cast<void *>(&buffer), &count};
    cluster.Use(rank);
    Must(cudaLaunchKernel(kernel, blocks[rank], kThreads, arguments.data(), 0,
                          cluster.stream(rank)));
  }
  cluster.Wait();
  channel.ExpectNoFault();
  for (int rank = 0; rank < channel.ranks(); rank++) {
    EXPECT_TRUE(data[rank].Read() == want) << "the output of rank " << rank;
    EXPECT_EQ(std::memcmp(telemetry[rank].Read().data(), &counted, sizeof counted), 0)
        << "the telemetry of rank " << rank;
  }
}

// Multicast comes last, since a machine without it skips the rest of the test.
void ExpectRoutedOnEachLink(const std::string &ptx, sl_type type, sl_policy policy) {
  cudaLibrary_t library = nullptr;
  cudaKernel_t kernel = nullptr;
  Must(cudaLibraryLoadData(&library, ptx.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  Must(cudaLibraryGetKernel(&kernel, library, "route"));
  for (Link link : {Link::kLoopback, Link::kUnicast, Link::kMulticast}) {
    SCOPED_TRACE(Name(link));
    ExpectRouted(kernel, link, type, policy);
  }
  Must(cudaLibraryUnload(library));
}

TEST(Nvrtc, AOneShotRouterOfBf16DropsBadValues) {
  UseFirstGpu();
  ExpectRoutedOnEachLink(Compile("SL_BF16", "SL_ONE_SHOT"), SL_BF16, SL_DROP_VALUE);
}

TEST(Nvrtc, ATwoShotRouterOfF32DropsBadElements) {
  UseFirstGpu();
  ExpectRoutedOnEachLink(Compile("SL_F32", "SL_TWO_SHOT"), SL_F32, SL_DROP_ELEMENT);
}

}  // namespace
