#include "runtime/library/follower.h"

#include "core/internal/model.h"
#include "outrider/error.h"
#include "runtime/cuda/cuda_library.h"
#include "runtime/library/spread_model.h"
#include "runtime/parallel/rank_messages.h"
#include "runtime/parallel/socket_exchange.h"

namespace outrider {
namespace {

using job::Command;

class Follower {
 public:
  Follower(Membership& membership, ModelLibrary& library)
      : membership_(membership), placement_(membership.GetPlacement()), library_(library) {}

  void ObeyNext() {
    // A GPU reports a fault only to a later call, for which rank 0 may be waiting in vain. Waiting
    // after every command would leave the queue empty between a draft's passes.
    if (device_ && !HasInput(membership_.Work(), std::chrono::milliseconds(100))) device_->Wait();
    Command command;
    membership_.Work().Receive(command);
    switch (command.action_case()) {
      case Command::kOpenDevice:
        return membership_.Work().Send(OpenDevice(command.open_device()));
      case Command::kConnect:
        return membership_.Work().Send(Connect(command.connect()));
      case Command::kLoad:
        return membership_.Work().Send(Load(command.load()));
      case Command::kForward:
        return Forward(command.model(), command.forward());
      case Command::kAccept:
        return Internal(*models_.at(command.model()))
            .Accept(last_passes_.at(command.model()).layout,
                    UnpackArray<int32_t>(command.accept()));
      case Command::kMoveKv:
        return models_.at(command.model())->MoveKv(UnpackArray<KvMove>(command.move_kv()));
      case Command::kMapWindows:
        return Internal(*models_.at(command.model()))
            .MapWindows(UnpackArray<WindowPage>(command.map_windows()));
      case Command::kOutputHeadRows:
        return models_.at(command.model())->OutputHead({.rows = command.output_head_rows()}, {});
      case Command::ACTION_NOT_SET:
        throw Error("rank 0 sent an unknown command");
    }
  }

 private:
  job::Reply OpenDevice(const Command::OpenDevice& open) {
    const DeviceSpec spec(static_cast<DeviceKind>(open.kind()),
                          static_cast<DType>(open.activation_type()));
    library_.PlanFor(spec, placement_.ranks);
    device_ = spec.Open(
        {open.use_graphs(), open.cpu_threads(), placement_.local_rank, placement_.local_ranks});
    job::Reply reply;
    if (spec.kind == DeviceKind::kCuda)
      reply.set_gpu_identity(LoadCudaLibrary().nccl_gpu_identity());
    return reply;
  }

  job::Reply Connect(const Command::Connect& connect) {
    exchange_ = device_->Kind() == DeviceKind::kCuda
                    ? LoadCudaLibrary().make_nccl_exchange(*device_, connect.nccl_id(),
                                                           placement_.rank, placement_.ranks)
                    : MakeSocketExchange({&membership_.Work()}, placement_.rank, placement_.ranks);
    membership_.Watch(*exchange_);
    exchange_->Prepare(*device_);
    const MemoryInfo memory = MemoryOfRank(*device_, placement_);
    job::Reply reply;
    reply.set_total_bytes(memory.total_bytes);
    reply.set_free_bytes(memory.free_bytes);
    return reply;
  }

  job::Reply Load(const Command::Load& load) {
    if (library_.Open(load.model()).ConfigJson() != load.config_json()) {
      throw Error(load.model().path() + ": its config.json is not the one that rank 0 has");
    }
    const ModelOptions options = {.limits = UnpackArray<PassLimits>(load.limits()).at(0),
                                  .page_count = load.page_count(),
                                  .spare_states = load.spare_states()};
    LoadedShard shard = library_.LoadShard(load.model(), *device_, *exchange_, options,
                                           UnpackArray<WindowOptions>(load.windows()).at(0));
    models_.push_back(std::move(shard.model));
    last_passes_.emplace_back();
    device_->Wait();
    job::Reply reply;
    reply.set_fingerprint(shard.fingerprint);
    return reply;
  }

  void Forward(int model, const Command::Forward& forward) {
    last_passes_.at(model) = {
        .layout = {UnpackArray<Row>(forward.rows()), UnpackArray<RowGroup>(forward.groups()),
                   UnpackArray<PageId>(forward.pages()),
                   UnpackArray<StateCopy>(forward.state_copies())},
        .logit_rows = UnpackArray<int32_t>(forward.logit_rows())};
    models_[model]->Forward(last_passes_[model]);
  }

  Membership& membership_;
  const Placement& placement_;
  ModelLibrary& library_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Exchange> exchange_;
  std::vector<std::unique_ptr<Model>> models_;
  // For each of those.
  std::vector<ForwardBatch> last_passes_;
};

}  // namespace

void Follow(Membership& membership, ModelLibrary& models) {
  // Outside the try, since destroying it could wait for a collective that never ends.
  Follower follower(membership, models);
  try {
    while (true) follower.ObeyNext();
  } catch (const std::exception& error) {
    membership.Fail(error.what());
  }
}

}  // namespace outrider
