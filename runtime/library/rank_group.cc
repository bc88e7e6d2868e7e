#include "runtime/library/rank_group.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <condition_variable>
#include <set>

#include "outrider/error.h"
#include "runtime/cuda/cuda_library.h"
#include "runtime/parallel/rank_messages.h"
#include "runtime/parallel/shard.h"
#include "runtime/parallel/socket_exchange.h"

namespace outrider {
namespace {

// Fails the job unless the thread is destroyed in time. NCCL has no limit of its own.
std::jthread LimitTimeToConnect(Job& job) {
  return std::jthread([&job](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, stop, job.GetPlacement().join_timeout,
                                           [] { return false; });
    if (stop.stop_requested()) return;
    job.Fail(
        "the ranks' GPUs did not connect within join_timeout_seconds; NCCL_DEBUG=INFO shows how "
        "far they came");
  });
}

}  // namespace

RankGroup::RankGroup(Job& job, Device& device, const DeviceOptions& options,
                     const ModelShape& target)
    : job_(job) {
  OpenDevices(device, options, target);
  const std::jthread limit = LimitTimeToConnect(job_);
  try {
    Connect(device);
  } catch (const Error& error) {
    job_.FailSoon(error.what());
  }
}

RankGroup::~RankGroup() { job_.Watch(nullptr); }

void RankGroup::OpenDevices(Device& device, const DeviceOptions& options,
                            const ModelShape& target) {
  job::Command command;
  job::Command::OpenDevice& open = *command.mutable_open_device();
  open.set_kind(static_cast<int>(device.Kind()));
  open.set_activation_type(static_cast<int>(device.ActivationType()));
  open.set_use_graphs(options.use_graphs);
  open.set_cpu_threads(options.cpu_threads);
  std::set<std::string> gpus;
  if (device.Kind() == DeviceKind::kCuda) gpus.insert(LoadCudaLibrary().nccl_gpu_identity());
  Send(command);
  for (const job::Reply& reply : Collect()) gpus.insert(reply.gpu_identity());

  const int ranks = job_.GetPlacement().ranks;
  if (device.Kind() == DeviceKind::kCpu || std::ssize(gpus) == ranks) return;
  throw Error(fmt::format(
      "tensor_parallel_size {} needs a GPU for each rank, and they have {} among them; sizes that "
      "work with that: {}",
      ranks, gpus.size(), fmt::join(RankCountsFor(target, static_cast<int>(gpus.size())), ", ")));
}

void RankGroup::Connect(Device& device) {
  const Placement& placement = job_.GetPlacement();
  const bool on_gpus = device.Kind() == DeviceKind::kCuda;
  if (on_gpus) spdlog::info("Connecting {} GPUs through NCCL", placement.ranks);
  job::Command command;
  command.mutable_connect()->set_nccl_id(on_gpus ? LoadCudaLibrary().make_nccl_id() : "");
  Send(command);
  exchange_ = on_gpus ? LoadCudaLibrary().make_nccl_exchange(device, command.connect().nccl_id(), 0,
                                                             placement.ranks)
                      : MakeSocketExchange(job_.Sockets(), 0, placement.ranks);
  job_.Watch(exchange_.get());
  exchange_->Prepare(device);
  const std::vector<job::Reply> replies = Collect();
  memory_.push_back(MemoryOfRank(device, placement));
  for (const job::Reply& reply : replies) {
    memory_.push_back({reply.total_bytes(), reply.free_bytes()});
  }
}

void RankGroup::Send(const job::Command& command) {
  try {
    for (const Socket* socket : job_.Sockets()) socket->Send(command);
  } catch (const Error& error) {
    job_.FailSoon(std::string("a rank is gone: ") + error.what());
  }
}

std::vector<job::Reply> RankGroup::Collect() {
  std::vector<job::Reply> replies;
  try {
    for (const Socket* socket : job_.Sockets()) socket->Receive(replies.emplace_back());
  } catch (const Error& error) {
    job_.FailSoon(std::string("a rank is gone: ") + error.what());
  }
  return replies;
}

}  // namespace outrider
