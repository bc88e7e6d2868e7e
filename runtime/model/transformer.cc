#include "runtime/model/transformer.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "outrider/error.h"
#include "outrider/operations.h"
#include "runtime/model/transformer_weights.h"
#include "runtime/parallel/collectives.h"

namespace outrider {
namespace {

// The widest input that is joined from the ranks' parts. 0 if none is.
int JoinedColumns(const Shard& shard) {
  int widest = 0;
  for (const int own : {shard.attention.QueryWidth(), shard.intermediate}) {
    if (!shard.CutsInputs(own)) widest = std::max(widest, own * shard.ranks);
  }
  return widest;
}

size_t ScratchBytes(const Shard& shard, DType type, int rows) {
  constexpr int kLeastLogitRows = 64;
  return std::max(
      DeviceMatrix::Bytes(type, rows, std::max(2 * shard.whole.hidden, JoinedColumns(shard))),
      DeviceMatrix::Bytes(DType::kFloat32, std::min(rows, kLeastLogitRows),
                          shard.ranks * shard.vocabulary_share));
}

Matrix WithColumns(const Matrix& memory, int columns) {
  return {memory.data, memory.type, memory.rows, columns, columns};
}

// Where each activation lies in the one buffer that holds them all, for a pass of `rows`.
struct Activations {
  Activations(const Shard& shard, size_t tap_count, const Matrix& buffer, int rows) {
    auto* next = static_cast<std::byte*>(buffer.data);
    const auto take = [&](int columns) {
      const Matrix matrix = {next, buffer.type, rows, columns, columns};
      next += DeviceMatrix::Bytes(buffer.type, buffer.rows, columns);
      return matrix;
    };
    const int hidden = shard.whole.hidden;
    residual = take(hidden);
    normed = take(hidden);
    update = take(hidden);
    qkv = take(shard.attention.QkvWidth());
    attended = take(shard.attention.QueryWidth());
    gate_up = take(2 * shard.intermediate);
    gated = take(shard.intermediate);
    joined = take(JoinedColumns(shard));
    for (size_t tap = 0; tap < tap_count; ++tap) taps.push_back(take(hidden));
  }

  static int Columns(const Shard& shard, size_t tap_count) {
    return (3 + static_cast<int>(tap_count)) * shard.whole.hidden + shard.attention.QkvWidth() +
           shard.attention.QueryWidth() + 3 * shard.intermediate + JoinedColumns(shard);
  }

  Matrix residual;
  Matrix normed;
  // The output of attention or of the MLP, which the next norm adds to the residual.
  Matrix update;
  Matrix qkv;
  Matrix attended;
  Matrix gate_up;
  Matrix gated;
  Matrix joined;
  std::vector<Matrix> taps;
};

class Transformer final : public Model {
 public:
  Transformer(TransformerParts parts, const ModelOptions& options)
      : device_(parts.device),
        ops_(device_.Ops()),
        shard_(parts.shard),
        shape_(shard_.whole),
        options_(options),
        weights_(device_, shard_, parts.checkpoint, std::move(parts.layer_loader), options.limits,
                 parts.task),
        attention_(ops_.MakeAttention(shard_.attention, options.limits, options.page_count)),
        activations_(device_, device_.ActivationType(), device_.RowBucket(options.limits.rows),
                     Activations::Columns(shard_, options.taps.size())),
        tokens_(device_, options.limits.rows),
        logit_rows_(device_, options.limits.logit_rows) {
    const int logit_rows = device_.RowBucket(options.limits.logit_rows);
    logits_ = DeviceMatrix(device_, DType::kFloat32, logit_rows, Leads() ? shape_.vocabulary : 0);
    if (shard_.ranks == 1) return;
    own_logits_ = DeviceMatrix(device_, DType::kFloat32, logit_rows, shard_.vocabulary_share);
    own_vocabulary_ = shard_.OutputHead("").modules.front().outputs;
    collectives_.emplace(device_, *parts.exchange,
                         ScratchBytes(shard_, device_.ActivationType(), activations_.View().rows));
  }

  ~Transformer() override { device_.Forget(this); }

  const ModelShape& Shape() const override { return shape_; }

  ForwardResult Forward(const ForwardBatch& batch) override {
    if (Leads()) CheckTokensAndLogitRows(batch, options_.limits);
    const int rows = batch.layout.Size();
    const int bucket = device_.RowBucket(rows);
    const Activations a = ActivationsFor(bucket);

    attention_->Prepare(batch.layout);
    if (Leads()) {
      if (batch.device_tokens == nullptr) tokens_.Upload(batch.tokens);
      Embed(batch.device_tokens != nullptr ? batch.device_tokens : tokens_.Data(),
            a.residual.Rows(0, rows));
    }
    device_.Replay({this, static_cast<uint64_t>(bucket)}, [&] { RunLayers(a); });

    final_states_ = a.normed.Rows(0, rows);
    ForwardResult result = {Score(batch.logit_rows, a)};
    for (const Matrix& tap : a.taps) result.taps.push_back(tap.Rows(0, rows));
    return result;
  }

  void MoveKv(std::span<const KvMove> moves) override { attention_->Move(moves); }

  void Embed(const TokenId* tokens, const Matrix& out) override {
    weights_.embedding->LookUp(tokens, out);
  }

  void OutputHead(const Matrix& hidden, const Matrix& logits) override {
    if (!collectives_) return weights_.OutputHead().Apply(hidden, logits);
    const Matrix shared = ActivationsFor(hidden.rows).update;
    if (Leads()) ops_.CopyRows(hidden, nullptr, shared);
    collectives_->Broadcast(shared);
    JoinLogits(shared, hidden.rows, logits);
  }

  Matrix FinalStates() const override { return final_states_; }

 private:
  bool Leads() const { return shard_.rank == 0; }

  Activations ActivationsFor(int rows) const {
    return {shard_, options_.taps.size(), activations_.View(), rows};
  }

  void RunLayers(const Activations& a) {
    if (collectives_) collectives_->Broadcast(a.residual);
    for (int index = 0; index < shape_.Layers(); ++index) {
      const LayerWeights& layer = weights_.layers[index];
      Normalize(a, index == 0 ? Matrix{} : a.update, layer.attention_norm);
      Tap(a, index, a.residual);
      layer.qkv.matrix->Apply(a.normed, a.qkv);
      attention_->Store(index, a.qkv,
                        {layer.qkv.bias.Data(), layer.query_norm.Data(), layer.key_norm.Data(),
                         shape_.norm_epsilon});
      attention_->Attend(index, a.qkv.Columns(0, a.attended.columns), a.attended);
      Merge(layer.output, a.attended, a);

      Normalize(a, a.update, layer.mlp_norm);
      Project(layer.gate_up, a.normed, a.gate_up);
      ops_.GatedSilu(a.gate_up, a.gated);
      Merge(layer.down, a.gated, a);
    }
    Normalize(a, a.update, weights_.final_norm);
    Tap(a, shape_.Layers(), a.residual);
    Tap(a, kFinalStateTap, a.normed);
  }

  void Normalize(const Activations& a, const Matrix& addend, const DeviceArray<float>& weight) {
    ops_.RmsNorm({a.residual, addend, weight.Data(), shape_.norm_epsilon, a.normed});
  }

  void Project(const Projection& projection, const Matrix& in, const Matrix& out) {
    projection.matrix->Apply(in, out);
    AddBias(projection, out);
  }

  void AddBias(const Projection& projection, const Matrix& out) {
    if (projection.bias.Size() > 0) ops_.AddBias(out, projection.bias.Data());
  }

  // Projects what the ranks have computed apart into an update that all have whole.
  void Merge(const Projection& projection, const Matrix& own, const Activations& a) {
    if (shard_.CutsInputs(own.columns)) {
      projection.matrix->Apply(own, a.update);
      if (collectives_) collectives_->Sum(a.update);
      AddBias(projection, a.update);
      return;
    }
    const Matrix inputs = WithColumns(a.joined, own.columns * shard_.ranks);
    const Matrix own_update = WithColumns(a.normed, shape_.hidden / shard_.ranks);
    collectives_->Join(own, inputs);
    Project(projection, inputs, own_update);
    collectives_->Join(own_update, a.update);
  }

  void Tap(const Activations& a, int number, const Matrix& state) {
    for (size_t tap = 0; tap < a.taps.size(); ++tap) {
      if (options_.taps[tap] == number) ops_.CopyRows(state, nullptr, a.taps[tap]);
    }
  }

  Matrix Score(std::span<const int32_t> logit_rows, const Activations& a) {
    const int count = static_cast<int>(logit_rows.size());
    if (count == 0) return logits_.FirstRows(0);
    Matrix hidden = a.normed;
    // When all decode, the rows are in place already.
    const bool in_place = std::ranges::all_of(
        logit_rows, [&](const int32_t& row) { return row == &row - logit_rows.data(); });
    if (!in_place) {
      hidden = a.update;
      logit_rows_.Upload(logit_rows);
      ops_.CopyRows(a.normed, logit_rows_.Data(), hidden.Rows(0, count));
    }
    const int bucket = device_.RowBucket(count);
    if (collectives_) {
      JoinLogits(hidden.Rows(0, bucket), count, logits_.FirstRows(count));
    } else {
      weights_.OutputHead().Apply(hidden.Rows(0, bucket), logits_.FirstRows(bucket));
    }
    return logits_.FirstRows(count);
  }

  // For the first `rows` of `hidden`, which every rank has.
  void JoinLogits(const Matrix& hidden, int rows, const Matrix& logits) {
    weights_.OutputHead().Apply(hidden,
                                own_logits_.FirstRows(hidden.rows).Columns(0, own_vocabulary_));
    collectives_->JoinOnFirst(own_logits_.FirstRows(rows), logits);
  }

  Device& device_;
  Operations& ops_;
  const Shard shard_;
  const ModelShape& shape_;
  ModelOptions options_;
  TransformerWeights weights_;
  std::unique_ptr<PagedAttention> attention_;
  DeviceMatrix activations_;
  Matrix final_states_;
  DeviceMatrix logits_;
  DeviceArray<TokenId> tokens_;
  DeviceArray<int32_t> logit_rows_;
  // These are empty for one rank.
  DeviceMatrix own_logits_;
  int own_vocabulary_ = 0;
  std::optional<Collectives> collectives_;
};

}  // namespace

std::unique_ptr<Model> LoadTransformer(TransformerParts parts, const ModelOptions& options) {
  const int layers = parts.shard.whole.Layers();
  for (const int tap : options.taps) {
    if (tap != kFinalStateTap && (tap < 0 || tap > layers)) {
      throw Error(fmt::format("cannot tap layer {} of a model with {}", tap, layers));
    }
  }
  return std::make_unique<Transformer>(std::move(parts), options);
}

void WarmUp(Model& model, Device& device, const PassLimits& limits) {
  ForwardBatch batch;
  batch.layout.BeginGroup({&kNullPage, 1});
  while (batch.layout.Size() < limits.rows) {
    const int rows = std::min(device.RowBucket(batch.layout.Size() + 1), limits.rows);
    while (batch.layout.Size() < rows) batch.layout.Add(CausalRow(0));
    batch.tokens.resize(rows);
    batch.logit_rows.resize(std::min(rows, limits.logit_rows));
    model.Forward(batch);
  }
  device.Wait();
}

void CheckTokensAndLogitRows(const ForwardBatch& batch, const PassLimits& limits) {
  const int rows = batch.layout.Size();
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

MemoryNeeds TransformerNeeds(const DeviceSpec& device, const Shard& shard,
                             const MemoryNeeds& layer_matrices, const ModelOptions& options) {
  const ModelShape& shape = shard.whole;
  const AttentionShape& attention = shard.attention;
  const size_t layers = shape.Layers();
  const size_t hidden = shape.hidden;
  const int whole_vocabulary = shard.rank == 0 ? shape.vocabulary : 0;
  const int own_vocabulary = shard.ranks > 1 ? shard.vocabulary_share : 0;
  const int untied_vocabulary = shard.ranks == 1 && !shape.tied_embedding ? shape.vocabulary : 0;
  const size_t table_weights = hidden * (whole_vocabulary + own_vocabulary + untied_vocabulary);
  // Norms and biases, as if the model had them all.
  const size_t vector_floats =
      hidden + layers * (4 * hidden + attention.QkvWidth() + size_t{2} * attention.head_dim +
                         size_t{2} * shard.intermediate);

  const PassLimits& limits = options.limits;
  const int rows = device.RowBucket(limits.rows);
  MemoryNeeds needs;
  needs.weight_bytes =
      table_weights * device.WeightBytes(shape.stored_type) + vector_floats * sizeof(float);
  needs.workspace_bytes =
      DeviceMatrix::Bytes(device.activation_type, rows,
                          Activations::Columns(shard, options.taps.size())) +
      DeviceMatrix::Bytes(DType::kFloat32, device.RowBucket(limits.logit_rows),
                          whole_vocabulary + own_vocabulary) +
      (shard.ranks > 1 ? ScratchBytes(shard, device.activation_type, rows) : 0) +
      (limits.rows + limits.logit_rows) * sizeof(int32_t) +
      device.AttentionWorkspaceBytes(attention, limits);
  needs.bytes_per_token = layers * 2 * attention.KvWidth() * SizeOf(device.activation_type);
  needs += layer_matrices;
  return needs;
}

}  // namespace outrider
