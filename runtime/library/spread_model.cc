#include "runtime/library/spread_model.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "core/internal/model.h"
#include "runtime/argument_checks.h"
#include "runtime/network/network_model.h"
#include "runtime/parallel/job_key.h"
#include "runtime/parallel/rank_messages.h"

namespace outrider {
namespace {

// A caller may catch an Error and go on, so each call is checked before the other ranks hear of it.
class SpreadModel final : public InternalModel {
 public:
  SpreadModel(RankGroup& group, Device& device, int number, std::unique_ptr<Model> own,
              ModelOptions options)
      : group_(group), device_(device), own_(std::move(own)), options_(std::move(options)) {
    command_.set_model(number);
    if (own_->Shape().recurrent_layers > 0)
      planner_.emplace(options_.limits, options_.spare_states);
  }

  const ModelShape& Shape() const override { return own_->Shape(); }

  ForwardResult Forward(const ForwardBatch& batch) override {
    nn::CheckTokensAndLogitRows(batch, options_.limits);
    CheckRows(batch.layout, options_.limits, options_.page_count);
    CheckSlots(batch.layout, options_.limits.requests + options_.spare_states);
    if (batch.layout.device_masks != nullptr) {
      ForwardBatch on_host = batch;
      on_host.layout = nn::WithMasksOnHost(device_, batch.layout);
      return Forward(on_host);
    }
    if (planner_) planner_->PlanPass(batch.layout);
    job::Command::Forward& forward = *command_.mutable_forward();
    forward.set_rows(PackArray<Row>(batch.layout.rows));
    forward.set_groups(PackArray<RowGroup>(batch.layout.groups));
    forward.set_pages(PackArray<PageId>(batch.layout.pages));
    forward.set_state_copies(PackArray<StateCopy>(batch.layout.state_copies));
    forward.set_logit_rows(PackArray<int32_t>(batch.logit_rows));
    return OnAllRanks([&] { return own_->Forward(batch); });
  }

  void Accept(const RaggedRows& rows, std::span<const int32_t> kept) override {
    if (!planner_ || planner_->PlanReplay(rows, kept).tracks.empty())
      return InternalModel::Accept(rows, kept);
    command_.set_accept(PackArray(kept));
    OnAllRanks([&] { Internal(*own_).Accept(rows, kept); });
  }

  void MoveKv(std::span<const KvMove> moves) override {
    CheckMoves(moves, options_.limits, options_.page_count);
    command_.set_move_kv(PackArray(moves));
    OnAllRanks([&] { own_->MoveKv(moves); });
  }

  void MapWindows(std::span<const WindowPage> pages) override {
    command_.set_map_windows(PackArray(pages));
    OnAllRanks([&] { Internal(*own_).MapWindows(pages); });
  }

  void Embed(const TokenId* tokens, const Matrix& out) override { own_->Embed(tokens, out); }

  void OutputHead(const Matrix& hidden, const Matrix& logits) override {
    CheckMatrix("the output head's input", hidden, device_.ActivationType(),
                std::min(hidden.rows, device_.RowBucket(options_.limits.logit_rows)),
                Shape().hidden);
    CheckMatrix("the matrix of logits", logits, DType::kFloat32, hidden.rows, Shape().vocabulary);
    if (hidden.rows == 0) return;
    command_.set_output_head_rows(hidden.rows);
    OnAllRanks([&] { own_->OutputHead(hidden, logits); });
  }

  Matrix FinalStates() const override { return Internal(*own_).FinalStates(); }
  const float* ExpertShare() const override { return Internal(*own_).ExpertShare(); }

 private:
  // Once the others are under way, nothing can bring the ranks back in step.
  template <typename Call>
  auto OnAllRanks(const Call& call) -> decltype(call()) {
    group_.Send(command_);
    try {
      return call();
    } catch (const std::exception& error) {
      group_.GetJob().FailSoon(error.what());
    }
  }

  RankGroup& group_;
  Device& device_;
  std::unique_ptr<Model> own_;
  ModelOptions options_;
  // Only to check calls, for a model with recurrent layers.
  std::optional<nn::StatePlanner> planner_;
  job::Command command_;
};

}  // namespace

std::string Fingerprint(const Checkpoint& checkpoint) {
  constexpr size_t kSampleBytes = 256;
  std::vector<std::string> names = checkpoint.Names();
  std::ranges::sort(names);
  std::string samples;
  for (const std::string& name : names) {
    const StoredTensor tensor = checkpoint.Get(name);
    const auto half = tensor.bytes.subspan(tensor.bytes.size() / 2);
    samples += PackArray(half.first(std::min(half.size(), kSampleBytes)));
  }
  return ToHex(Sign("weights", samples));
}

std::unique_ptr<Model> LoadSpreadModel(RankGroup& group, Device& device, const ModelConfig& config,
                                       const std::string& config_json, const ModelOptions& options,
                                       const WindowOptions& windows,
                                       const std::function<LoadedShard()>& load_own) {
  job::Command command;
  job::Command::Load& load = *command.mutable_load();
  *load.mutable_model() = config;
  load.set_config_json(config_json);
  load.set_limits(PackArray<PassLimits>({&options.limits, 1}));
  load.set_page_count(options.page_count);
  load.set_spare_states(options.spare_states);
  load.set_windows(PackArray<WindowOptions>({&windows, 1}));
  const int number = group.NumberModel();
  group.Send(command);
  LoadedShard own;
  try {
    own = load_own();
  } catch (const Error& error) {
    // The others' replies are on their way, so no caller could go on.
    group.GetJob().Fail(error.what());
  }
  const std::vector<job::Reply> replies = group.Collect();
  for (size_t i = 0; i < replies.size(); ++i) {
    if (replies[i].fingerprint() == own.fingerprint) continue;
    group.GetJob().Fail(
        fmt::format("{}: rank {} has other weights than rank 0", config.path(), i + 1));
  }
  return std::make_unique<SpreadModel>(group, device, number, std::move(own.model), options);
}

}  // namespace outrider
