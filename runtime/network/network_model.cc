#include "runtime/network/network_model.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/internal/model.h"
#include "core/internal/operations.h"
#include "outrider/error.h"
#include "outrider/operations.h"

namespace outrider::nn {
namespace {

// The widths of what a model keeps for its rows with logits.
struct HeadColumns {
  explicit HeadColumns(const Blueprint& blueprint) {
    const Shard& shard = blueprint.settings.shard;
    const Operation& head = blueprint.operations.back();
    states = head.in.width;
    logits = shard.rank == 0 ? head.out.width : 0;
    own_logits = shard.ranks > 1 ? shard.VocabularyShare(head.out.width) : 0;
  }

  int states;
  int logits;
  int own_logits;
};

// The output head runs outside the network's graphs, which so need no second key for the rows that
// want logits.
class NetworkModel final : public InternalModel {
 public:
  NetworkModel(const Blueprint& blueprint, WeightSource source, const Surroundings& surroundings)
      : device_(surroundings.device),
        shape_(blueprint.summary),
        limits_(surroundings.limits),
        leads_(blueprint.settings.shard.rank == 0),
        wanted_(blueprint.passes.front().wanted),
        head_(std::get<op::Score>(blueprint.operations.back().kind)),
        own_vocabulary_(blueprint.tables[head_.table].modules.front().outputs),
        network_(blueprint, std::move(source), surroundings),
        tokens_(device_, limits_.rows),
        logit_rows_(device_, limits_.logit_rows) {
    const HeadColumns columns(blueprint);
    const int rows = device_.RowBucket(limits_.logit_rows);
    states_ = DeviceMatrix(device_, device_.ActivationType(), rows, columns.states);
    logits_ = DeviceMatrix(device_, DType::kFloat32, rows, columns.logits);
    own_logits_ = DeviceMatrix(device_, DType::kFloat32, rows, columns.own_logits);
  }

  const ModelShape& Shape() const override { return shape_; }

  ForwardResult Forward(const ForwardBatch& batch) override {
    const TokenId* tokens = batch.device_tokens;
    if (leads_) CheckTokensAndLogitRows(batch, limits_);
    if (leads_ && tokens == nullptr) {
      tokens_.Upload(batch.tokens);
      tokens = tokens_.Data();
    }
    network_.Run(0, batch.layout, tokens);

    const int rows = batch.layout.Size();
    final_states_ = network_.View(wanted_.front(), rows);
    ForwardResult result = {ScoreRows(batch.logit_rows)};
    for (const Value tap : std::span(wanted_).subspan(1)) {
      result.taps.push_back(network_.View(tap, rows));
    }
    return result;
  }

  void Accept(const RaggedRows& rows, std::span<const int32_t> kept) override {
    network_.AcceptIntoStates(rows, kept);
    InternalModel::Accept(rows, kept);
  }

  void MoveKv(std::span<const KvMove> moves) override { network_.Caches().Move(moves); }
  void MapWindows(std::span<const WindowPage> pages) override {
    network_.Caches().MapWindows(pages);
  }

  void Embed(const TokenId* tokens, const Matrix& out) override {
    network_.Table(0).LookUp(tokens, out);
  }

  void OutputHead(const Matrix& hidden, const Matrix& logits) override {
    Collectives* collectives = network_.GetCollectives();
    if (collectives == nullptr) return Score(hidden, hidden.rows, logits);
    const Matrix shared = states_.FirstRows(hidden.rows);
    if (leads_) device_.Ops().CopyRows(hidden, nullptr, shared);
    collectives->Broadcast(shared);
    Score(shared, hidden.rows, logits);
  }

  InternalLinear* OutputMatrix() override {
    DenseLinear* head = network_.DenseHead(head_.table);
    return head != nullptr && network_.GetCollectives() == nullptr ? &Internal(*head) : nullptr;
  }

  Matrix FinalStates() const override { return final_states_; }
  InternalAttention* KvPool() override { return network_.Caches().OnlyPool(); }
  const KvCaches* Caches() const override { return &network_.Caches(); }
  const float* ExpertShare() const override { return network_.ExpertShare(); }

 private:
  Matrix ScoreRows(std::span<const int32_t> logit_rows) {
    const int count = static_cast<int>(logit_rows.size());
    if (count == 0) return logits_.FirstRows(0);
    const int bucket = device_.RowBucket(count);
    Matrix hidden = network_.View(wanted_.front(), bucket);
    // When all decode, the rows are in place already.
    const bool in_place = std::ranges::all_of(
        logit_rows, [&](const int32_t& row) { return row == &row - logit_rows.data(); });
    if (!in_place) {
      hidden = states_.FirstRows(bucket);
      logit_rows_.Upload(logit_rows);
      device_.Ops().CopyRows(final_states_, logit_rows_.Data(), hidden.Rows(0, count));
    }
    Score(hidden, count, logits_.FirstRows(bucket));
    return logits_.FirstRows(count);
  }

  // Every rank has `hidden`, whose rows after the first `count` are padding.
  void Score(const Matrix& hidden, int count, const Matrix& logits) {
    Linear& table = network_.Head(head_.table);
    const Matrix wanted = logits.Rows(0, count);
    if (Collectives* collectives = network_.GetCollectives()) {
      table.Apply(hidden, own_logits_.FirstRows(hidden.rows).Columns(0, own_vocabulary_));
      collectives->JoinOnFirst(own_logits_.FirstRows(count), wanted);
    } else {
      table.Apply(hidden, logits);
    }
    if (leads_) network_.FinishLogits(head_, wanted);
  }

  Device& device_;
  ModelShape shape_;
  PassLimits limits_;
  bool leads_;
  std::vector<Value> wanted_;
  op::Score head_;
  int own_vocabulary_;
  DeviceNetwork network_;
  DeviceArray<TokenId> tokens_;
  DeviceArray<int32_t> logit_rows_;
  Matrix final_states_;
  // Those of the rows with logits.
  DeviceMatrix states_;
  DeviceMatrix logits_;
  // Empty for one rank.
  DeviceMatrix own_logits_;
};

}  // namespace

MemoryNeeds ModelNeeds(const Blueprint& blueprint, const ModelOptions& options,
                       const DeviceSizes& sizes) {
  const PassLimits& limits = options.limits;
  MemoryNeeds needs = DeviceNetwork::Needs(blueprint, limits, sizes, blueprint.summary.stored_type,
                                           options.spare_states);
  const HeadColumns columns(blueprint);
  const int rows = sizes.RowBucket(limits.logit_rows);
  needs.workspace_bytes +=
      DeviceMatrix::Bytes(blueprint.settings.activation_type, rows, columns.states) +
      DeviceMatrix::Bytes(DType::kFloat32, rows, columns.logits + columns.own_logits) +
      (limits.rows + limits.logit_rows) * sizeof(int32_t);
  return needs;
}

std::unique_ptr<Model> LoadModel(const Blueprint& blueprint, WeightSource source,
                                 const Surroundings& surroundings) {
  return std::make_unique<NetworkModel>(blueprint, std::move(source), surroundings);
}

void WarmUp(Model& model, Device& device, const PassLimits& limits) {
  ForEachBucket(device, limits.rows, [&](const RaggedRows& rows) {
    model.Forward({.layout = rows,
                   .tokens = std::vector<TokenId>(rows.Size()),
                   .logit_rows = std::vector<int32_t>(std::min(rows.Size(), limits.logit_rows))});
  });
  device.Wait();
}

void CheckTokensAndLogitRows(const ForwardBatch& batch, const PassLimits& limits) {
  const int rows = batch.layout.Size();
  if (rows > limits.rows) {
    throw Error(fmt::format("a pass of {} rows exceeds the limit of {}", rows, limits.rows));
  }
  if (rows == 0 || (batch.device_tokens == nullptr && std::ssize(batch.tokens) != rows)) {
    throw Error(fmt::format("a pass has {} rows and {} tokens", rows, batch.tokens.size()));
  }
  const auto outside = [rows](int row) { return row < 0 || row >= rows; };
  if (std::ssize(batch.logit_rows) > std::min(rows, limits.logit_rows) ||
      std::ranges::any_of(batch.logit_rows, outside)) {
    throw Error(fmt::format("a pass may ask for the logits of at most {} of its own rows",
                            limits.logit_rows));
  }
}

}  // namespace outrider::nn
