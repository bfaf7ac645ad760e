// XLA's foreign function interface over ops.h. One target serves every operation. Its attributes
// are a sluice_call without buffers, and the number of a mesh's groups: a compiled function may
// outlive them, so it holds no address.
#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "ops.h"
#include "xla/ffi/api/ffi.h"

namespace {

namespace ffi = xla::ffi;

// On GPUs a program's calls have one order. On CPU devices XLA starts independent ones in any
// order, so there a call takes its turn when the last device of its group comes to it.
class CallOrder {
 public:
  CallOrder(int devices, uint32_t timeout_ms) : devices_(devices), timeout_(timeout_ms) {}

  // After the timeout it returns false, and the call goes ahead for the kit to name the late rank.
  bool Await(const void *site, const uint64_t *taken) {
    std::unique_lock lock(lock_);
    std::shared_ptr<Rendezvous> &open = open_[site];
    if (open == nullptr) open = std::make_shared<Rendezvous>();
    std::shared_ptr<Rendezvous> rendezvous = open;
    if (++rendezvous->arrived == devices_) {
      rendezvous->turn = given_++;
      open_.erase(site);
      changed_.notify_all();
    }
    if (!changed_.wait_for(lock, timeout_, [&] { return rendezvous->arrived == devices_; })) {
      rendezvous->arrived--;
      return false;
    }
    changed_.wait(lock, [&] { return rendezvous->turn == *taken; });
    return true;
  }

  void Pass(uint64_t *taken) {
    std::scoped_lock lock(lock_);
    ++*taken;
    changed_.notify_all();
  }

 private:
  struct Rendezvous {
    int arrived = 0;
    uint64_t turn = 0;
  };

  int devices_;
  std::chrono::milliseconds timeout_;
  std::mutex lock_;
  std::condition_variable changed_;
  std::map<const void *, std::shared_ptr<Rendezvous>> open_;
  uint64_t given_ = 0;
};

struct Member {
  std::mutex in_use;
  sluice_group *group = nullptr;
  std::shared_ptr<CallOrder> order;
  uint64_t turns_taken = 0;
};

using Mesh = std::map<int32_t, Member>;  // by device

std::mutex meshes_lock;
std::map<int64_t, std::shared_ptr<Mesh>> meshes;

std::shared_ptr<Mesh> MeshWith(int64_t number, int32_t device) {
  std::scoped_lock lock(meshes_lock);
  auto found = meshes.find(number);
  bool has = found != meshes.end() && found->second->count(device) != 0;
  return has ? found->second : nullptr;
}

sluice_call CallOf(ffi::RemainingArgs in, ffi::RemainingRets out,
                   ffi::Span<const uint8_t> settings) {
  sluice_call call = {};
  std::memcpy(&call, settings.begin(), std::min(settings.size(), sizeof call));
  for (size_t i = 0; i < in.size(); i++) {
    ffi::AnyBuffer buffer = *in.get<ffi::AnyBuffer>(i);
    call.in[i] = {buffer.untyped_data(), buffer.size_bytes()};
  }
  for (size_t i = 0; i < out.size(); i++) {
    ffi::AnyBuffer buffer = **out.get<ffi::AnyBuffer>(i);
    call.out[i] = {buffer.untyped_data(), buffer.size_bytes()};
  }
  return call;
}

ffi::Error Closed() {
  return ffi::Error::InvalidArgument("the group is closed, or its mesh lacks this device");
}

ffi::Error Run(Member &member, const sluice_call &call) {
  std::scoped_lock lock(member.in_use);
  if (member.group == nullptr) return Closed();
  return sluice_run(member.group, &call) == 0 ? ffi::Error::Success()
                                              : ffi::Error::Internal(sluice_error());
}

ffi::Error OnGpu(void *stream, int32_t device, ffi::RemainingArgs in, ffi::RemainingRets out,
                 int64_t number, ffi::Span<const uint8_t> settings) {
  std::shared_ptr<Mesh> mesh = MeshWith(number, device);
  sluice_call call = CallOf(in, out, settings);
  call.stream = stream;
  return mesh == nullptr ? Closed() : Run(mesh->at(device), call);
}

// It waits on a thread of its own, for XLA's pool may have fewer than there are devices. The
// devices share an instruction's attributes, so their address tells one call site from another.
ffi::Future OnHost(int32_t device, ffi::RemainingArgs in, ffi::RemainingRets out, int64_t number,
                   ffi::Span<const uint8_t> settings) {
  ffi::Promise promise;
  ffi::Future future(promise);
  sluice_call call = CallOf(in, out, settings);
  const void *site = settings.begin();
  call.on_host = 1;
  call.tag = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(site));
  std::thread([=, mesh = MeshWith(number, device)]() mutable {
    if (mesh == nullptr) return promise.SetError(Closed());
    Member &member = mesh->at(device);
    bool has_turn = member.order->Await(site, &member.turns_taken);
    ffi::Error outcome = Run(member, call);
    if (has_turn) member.order->Pass(&member.turns_taken);
    return outcome.success() ? promise.SetAvailable() : promise.SetError(outcome);
  }).detach();
  return future;
}

}  // namespace

// groups are those of this process's devices, in order.
extern "C" void sluice_xla_open(int64_t number, int devices, sluice_group *const *groups,
                                uint32_t timeout_ms) {
  auto mesh = std::make_shared<Mesh>();
  std::shared_ptr<CallOrder> order;
  for (int i = 0; i < devices; i++) {
    int rank = 0, ranks = 0, device = 0;
    sluice_describe(groups[i], &rank, &ranks, &device);
    if (rank == 0) order = std::make_shared<CallOrder>(ranks, timeout_ms);
    (*mesh)[device].group = groups[i];
    (*mesh)[device].order = order;
  }
  std::scoped_lock lock(meshes_lock);
  meshes[number] = mesh;
}

extern "C" void sluice_xla_close(int64_t number) {
  std::scoped_lock lock(meshes_lock);
  auto node = meshes.extract(number);
  if (node.empty()) return;
  for (auto &[device, member] : *node.mapped()) {
    std::scoped_lock idle(member.in_use);
    member.group = nullptr;
  }
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(sluice_xla_cpu, OnHost,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::DeviceOrdinal>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attr<int64_t>("mesh")
                                  .Attr<ffi::Span<const uint8_t>>("settings"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(sluice_xla_cuda, OnGpu,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::PlatformStream<void *>>()
                                  .Ctx<ffi::DeviceOrdinal>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attr<int64_t>("mesh")
                                  .Attr<ffi::Span<const uint8_t>>("settings"));
