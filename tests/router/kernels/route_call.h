// One use of the ingress router on every rank, with its memory and the host's answer.
#ifndef TESTS_ROUTER_KERNELS_ROUTE_CALL_H
#define TESTS_ROUTER_KERNELS_ROUTE_CALL_H

#include "tests/router/kernels/route.h"
#include "tests/support/test_channel.h"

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

class RouteCall {
 public:
  // Allocates, and loads the kernels, so that launches need do neither.
  RouteCall(const TestChannel &channel, Job job);

  void Scan(int rank) const;
  void Route(int rank) const;

  // Scans if the policy needs it, then routes.
  void LaunchOn(const std::vector<int> &ranks) const;
  void LaunchAll() const;

  // These read what the kernels left.
  Routed Result(int rank) const;
  std::vector<int> Clean(int rank) const;
  void ExpectOn(const std::vector<int> &ranks, const Routed &want) const;
  void ExpectReference() const;

 private:
  struct Rank {
    Shape scan_shape, shape;
    DeviceArray<unsigned char> in, out;
    DeviceArray<float> weights;
    DeviceArray<sl_telemetry> telemetry;
    DeviceArray<sl_ranks> clean;
    DeviceArray<sl_status> fault;
  };

  Kernel<::Route> Router() const;
  ::Route Args(int rank) const;

  const TestChannel *channel_;
  Job job_;
  std::vector<Rank> ranks_;
};

// Queues the jobs back to back, with no wait between them, and holds each to the reference.
void ExpectRouted(const TestChannel &channel, const std::vector<Job> &jobs);

#endif
