#include "runtime/model/transformer.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "outrider/error.h"
#include "outrider/operations.h"
#include "runtime/model/transformer_weights.h"

namespace outrider {
namespace {

// Where each activation lies in the one buffer that holds them all, for a pass of `rows`.
struct Activations {
  Activations(const ModelShape& shape, size_t tap_count, const Matrix& buffer, int rows) {
    auto* next = static_cast<std::byte*>(buffer.data);
    const auto take = [&](int columns) {
      const Matrix matrix = {next, buffer.type, rows, columns, columns};
      next += DeviceMatrix::Bytes(buffer.type, buffer.rows, columns);
      return matrix;
    };
    residual = take(shape.hidden);
    normed = take(shape.hidden);
    update = take(shape.hidden);
    qkv = take(shape.attention.QkvWidth());
    attended = take(shape.attention.QueryWidth());
    gate_up = take(2 * shape.intermediate);
    gated = take(shape.intermediate);
    for (size_t tap = 0; tap < tap_count; ++tap) taps.push_back(take(shape.hidden));
  }

  static int Columns(const ModelShape& shape, size_t tap_count) {
    return (3 + static_cast<int>(tap_count)) * shape.hidden + shape.attention.QkvWidth() +
           shape.attention.QueryWidth() + 3 * shape.intermediate;
  }

  Matrix residual;
  Matrix normed;
  // The output of attention or of the MLP, which the next norm adds to the residual.
  Matrix update;
  Matrix qkv;
  Matrix attended;
  Matrix gate_up;
  Matrix gated;
  std::vector<Matrix> taps;
};

class Transformer final : public Model {
 public:
  Transformer(Device& device, const ModelShape& shape, const Checkpoint& checkpoint,
              std::unique_ptr<Quantizer> layer_loader, const ModelOptions& options)
      : device_(device),
        ops_(device.Ops()),
        shape_(shape),
        options_(options),
        weights_(device, shape, checkpoint, std::move(layer_loader), options.limits),
        attention_(ops_.MakeAttention(shape.attention, options.limits, options.page_count)),
        activations_(device, device.ActivationType(), device.RowBucket(options.limits.rows),
                     Activations::Columns(shape, options.taps.size())),
        logits_(device, DType::kFloat32, device.RowBucket(options.limits.logit_rows),
                shape.vocabulary),
        tokens_(device, options.limits.rows),
        logit_rows_(device, options.limits.logit_rows) {}

  ~Transformer() override { device_.Forget(this); }

  // Runs every bucket once, on the null page, so that no step records a graph or loads a kernel.
  void WarmUp() {
    const PassLimits& limits = options_.limits;
    ForwardBatch batch;
    batch.layout.BeginGroup({&kNullPage, 1});
    while (batch.layout.Size() < limits.rows) {
      const int rows = std::min(device_.RowBucket(batch.layout.Size() + 1), limits.rows);
      while (batch.layout.Size() < rows) batch.layout.Add(CausalRow(0));
      batch.tokens.resize(rows);
      batch.logit_rows.resize(std::min(rows, limits.logit_rows));
      Forward(batch);
    }
    device_.Wait();
  }

  const ModelShape& Shape() const override { return shape_; }

  ForwardResult Forward(const ForwardBatch& batch) override {
    CheckBatch(batch);
    const int rows = batch.layout.Size();
    const int bucket = device_.RowBucket(rows);
    const Activations a(shape_, options_.taps.size(), activations_.View(), bucket);

    attention_->Prepare(batch.layout);
    if (batch.device_tokens == nullptr) tokens_.Upload(batch.tokens);
    Embed(batch.device_tokens != nullptr ? batch.device_tokens : tokens_.Data(),
          a.residual.Rows(0, rows));
    device_.Replay({this, static_cast<uint64_t>(bucket)}, [&] { RunLayers(a); });

    ForwardResult result = {Score(batch.logit_rows, a)};
    for (const Matrix& tap : a.taps) result.taps.push_back(tap.Rows(0, rows));
    return result;
  }

  void MoveKv(std::span<const KvMove> moves) override { attention_->Move(moves); }

  void Embed(const TokenId* tokens, const Matrix& out) override {
    weights_.embedding->LookUp(tokens, out);
  }

  void OutputHead(const Matrix& hidden, const Matrix& logits) override {
    weights_.OutputHead().Apply(hidden, logits);
  }

 private:
  void CheckBatch(const ForwardBatch& batch) const {
    const int rows = batch.layout.Size();
    if (rows == 0 || (batch.device_tokens == nullptr && std::ssize(batch.tokens) != rows)) {
      throw Error(fmt::format("a pass has {} rows and {} tokens", rows, batch.tokens.size()));
    }
    const auto outside = [rows](int row) { return row < 0 || row >= rows; };
    if (std::ssize(batch.logit_rows) > std::min(rows, options_.limits.logit_rows) ||
        std::ranges::any_of(batch.logit_rows, outside)) {
      throw Error(fmt::format("a pass may ask for the logits of at most {} of its own rows",
                              options_.limits.logit_rows));
    }
  }

  void RunLayers(const Activations& a) {
    for (int index = 0; index < shape_.Layers(); ++index) {
      const LayerWeights& layer = weights_.layers[index];
      Normalize(a, index == 0 ? Matrix{} : a.update, layer.attention_norm);
      Tap(a, index, a.residual);
      layer.qkv.matrix->Apply(a.normed, a.qkv);
      attention_->Store(index, a.qkv,
                        {layer.qkv.bias.Data(), layer.query_norm.Data(), layer.key_norm.Data(),
                         shape_.norm_epsilon});
      attention_->Attend(index, a.qkv.Columns(0, a.attended.columns), a.attended);
      Project(layer.output, a.attended, a.update);

      Normalize(a, a.update, layer.mlp_norm);
      Project(layer.gate_up, a.normed, a.gate_up);
      ops_.GatedSilu(a.gate_up, a.gated);
      Project(layer.down, a.gated, a.update);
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
    if (projection.bias.Size() > 0) ops_.AddBias(out, projection.bias.Data());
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
    OutputHead(hidden.Rows(0, bucket), logits_.FirstRows(bucket));
    return logits_.FirstRows(count);
  }

  Device& device_;
  Operations& ops_;
  ModelShape shape_;
  ModelOptions options_;
  TransformerWeights weights_;
  std::unique_ptr<PagedAttention> attention_;
  DeviceMatrix activations_;
  DeviceMatrix logits_;
  DeviceArray<TokenId> tokens_;
  DeviceArray<int32_t> logit_rows_;
};

}  // namespace

std::unique_ptr<Model> LoadTransformer(Device& device, const ModelShape& shape,
                                       const Checkpoint& checkpoint,
                                       std::unique_ptr<Quantizer> layer_loader,
                                       const ModelOptions& options) {
  for (const int tap : options.taps) {
    if (tap != kFinalStateTap && (tap < 0 || tap > shape.Layers())) {
      throw Error(fmt::format("cannot tap layer {} of a model with {}", tap, shape.Layers()));
    }
  }
  auto model =
      std::make_unique<Transformer>(device, shape, checkpoint, std::move(layer_loader), options);
  if (device.Kind() != DeviceKind::kCpu) model->WarmUp();
  return model;
}

MemoryNeeds TransformerNeeds(const DeviceSpec& device, const ModelShape& shape,
                             const MemoryNeeds& layer_matrices, const ModelOptions& options) {
  const AttentionShape& attention = shape.attention;
  const size_t layers = shape.Layers();
  const size_t hidden = shape.hidden;
  const size_t dense_bytes = device.WeightBytes(shape.stored_type);
  const size_t table_weights = hidden * shape.vocabulary * (shape.tied_embedding ? 1 : 2);
  // Norms and biases, as if the model had them all.
  const size_t vector_floats =
      hidden + layers * (4 * hidden + attention.QkvWidth() + size_t{2} * attention.head_dim +
                         size_t{2} * shape.intermediate);

  const PassLimits& limits = options.limits;
  MemoryNeeds needs;
  needs.weight_bytes = table_weights * dense_bytes + vector_floats * sizeof(float);
  needs.workspace_bytes =
      DeviceMatrix::Bytes(device.activation_type, device.RowBucket(limits.rows),
                          Activations::Columns(shape, options.taps.size())) +
      DeviceMatrix::Bytes(DType::kFloat32, device.RowBucket(limits.logit_rows), shape.vocabulary) +
      (limits.rows + limits.logit_rows) * sizeof(int32_t) +
      device.AttentionWorkspaceBytes(attention, limits);
  needs.bytes_per_token = layers * 2 * attention.KvWidth() * SizeOf(device.activation_type);
  needs += layer_matrices;
  return needs;
}

}  // namespace outrider
