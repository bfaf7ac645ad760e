// One use of the ingress router on every rank, with its memory and the host's answer.
#ifndef TESTS_ROUTER_KERNELS_ROUTE_CALL_H
#define TESTS_ROUTER_KERNELS_ROUTE_CALL_H

#include "tests/router/kernels/route.h"
#include "tests/support/call.h"

struct Job {
  // Ordinary numbers, different for each seed.
  Job(int ranks, size_t count, sl_type type, sl_policy policy, size_t seed = 0);

  void Set(int rank, size_t i, float value);

  // Makes about one in `every` of the rank's values bad, its last among them, in every way.
  void Spoil(int rank, size_t every);

  int ranks;
  size_t count;
  sl_type type;
  std::vector<unsigned char> in;  // [rank][count]
  sl_router router;               // without its pointers
  std::vector<float> weights;     // null if empty

  bool in_place = false;
  sl_algorithm algorithm = SL_ONE_SHOT;
  bool by_pack = false;  // sl_receive_routed instead of sl_route
  bool tiled = false;    // sl_route_tiled instead, whose blocks have the planned threads
  bool telemetry = true;
  bool clean = true;  // whether router.clean is set
  size_t in_skew = 0;
  size_t out_skew = 0;
  std::vector<Shape> shapes = {{2, 32}};  // rank r takes number r % size
};

struct Routed {
  std::vector<unsigned char> out;
  sl_telemetry telemetry;
  sl_status status;
};

// What the host's reference makes of the job.
Routed Reference(const Job &job);

class RouteCall : public KernelCall<Route> {
 public:
  RouteCall(const TestChannel &channel, Job job);

  // Launch only routes. LaunchOn first scans, if the policy needs it.
  void Scan(int rank) const;
  void LaunchOn(const std::vector<int> &ranks) const override;

  // These read what the kernels left.
  Routed Result(int rank) const;
  std::vector<int> Clean(int rank) const;
  testing::AssertionResult Gave(int rank, const Routed &want) const;

 private:
  // The reference is that of all ranks.
  testing::AssertionResult RightOn(int rank, const std::vector<int> &) const override {
    return Gave(rank, want_);
  }

  Job job_;
  Routed want_;
  std::vector<Shape> scan_shapes_;
};

inline void ExpectRouted(const TestChannel &channel, const std::vector<Job> &jobs) {
  RunAndCheck(channel, CallsFor<RouteCall>(channel, jobs));
}

#endif
