#include "head.h"

#include <algorithm>
#include <utility>

namespace outrider::eagle {
namespace {

// Partial results of attention are sized by the rows with logits.
PassLimits AttentionLimits(PassLimits limits, int drafted_rows) {
  limits.logit_rows = drafted_rows;
  return limits;
}

size_t ListsSize(const PassLimits& limits) { return size_t{2} * (limits.rows + limits.requests); }

}  // namespace

// Where each activation lies in the one buffer that holds them all, for a pass of `rows`.
struct Head::Activations {
  Activations(const HeadSpec& spec, const Matrix& buffer, int rows) {
    const ModelShape& shape = spec.shape;
    auto* next = static_cast<std::byte*>(buffer.data);
    const auto take = [&](int columns) {
      const Matrix matrix = {next, buffer.type, rows, columns, columns};
      next += DeviceMatrix::Bytes(buffer.type, buffer.rows, columns);
      return matrix;
    };
    joined = take(2 * shape.hidden);
    embedded = joined.Columns(0, shape.hidden);
    reduced = take(shape.hidden);
    stream = take(shape.hidden);
    normed = take(shape.hidden);
    update = take(shape.hidden);
    qkv = take(shape.attention.QkvWidth());
    attended = take(shape.attention.QueryWidth());
    gate_up = take(2 * shape.intermediate);
    gated = take(shape.intermediate);
    feature = spec.is_eagle3 ? reduced : joined.Columns(shape.hidden, shape.hidden);
    taps = spec.is_eagle3 && spec.has_fc ? take(spec.TapWidth()) : feature;
  }

  static int Columns(const HeadSpec& spec) {
    const ModelShape& shape = spec.shape;
    return 6 * shape.hidden + shape.attention.QkvWidth() + shape.attention.QueryWidth() +
           3 * shape.intermediate + spec.TapWidth();
  }

  Matrix taps;
  // What stands for the text before a row's token: the target's state, or the head's own output.
  Matrix feature;
  // [embedded ‖ feature], each after its norm if it has one.
  Matrix joined;
  Matrix embedded;
  // The output of `fc`.
  Matrix reduced;
  // The residual stream after attention, and after the MLP. Each is first that part's own output.
  Matrix stream;
  Matrix update;
  Matrix normed;
  // What enters the layer in hand, as its residual and through its projections: two of the above.
  Matrix residual;
  Matrix input;
  Matrix qkv;
  Matrix attended;
  Matrix gate_up;
  Matrix gated;
};

MemoryNeeds Head::Needs(const HeadSpec& spec, ModelSource& source, int drafted_rows,
                        const DescribeContext& context) {
  const PassLimits& pass = context.limits.pass;
  const DeviceSizes& sizes = context.sizes;
  const DType type = context.activation_type;
  const AttentionShape& attention = spec.shape.attention;
  const int drafted = sizes.RowBucket(drafted_rows);
  MemoryNeeds needs = HeadWeights::Needs(spec, source, {pass.rows, drafted_rows}, sizes);
  needs.workspace_bytes +=
      sizes.AttentionWorkspaceBytes(attention, AttentionLimits(pass, drafted_rows)) +
      DeviceMatrix::Bytes(type, sizes.RowBucket(pass.rows), Activations::Columns(spec)) +
      DeviceMatrix::Bytes(type, pass.requests + drafted, spec.shape.hidden) +
      DeviceMatrix::Bytes(DType::kFloat32, drafted, spec.draft_vocabulary) +
      (size_t{2} * drafted + ListsSize(pass)) * sizeof(int32_t);
  needs.bytes_per_token = SizeOf(type) * attention.Layers() * 2 * attention.KvWidth();
  return needs;
}

Head::Head(HeadSpec spec, ModelSource& source, int drafted_rows, const CreateContext& context,
           Kernels& kernels)
    : spec_(std::move(spec)),
      device_(context.device),
      ops_(device_.Ops()),
      target_(context.target),
      kernels_(kernels),
      slots_(context.limits.pass.requests),
      most_rows_{context.limits.pass.rows, drafted_rows},
      weights_(spec_, source, most_rows_, device_),
      attention_(ops_.MakeAttention(spec_.shape.attention,
                                    AttentionLimits(context.limits.pass, drafted_rows),
                                    context.page_count)),
      activations_(device_, device_.ActivationType(), device_.RowBucket(most_rows_.observed),
                   Activations::Columns(spec_)),
      features_(device_, device_.ActivationType(), slots_ + device_.RowBucket(drafted_rows),
                spec_.shape.hidden),
      logits_(device_, DType::kFloat32, device_.RowBucket(drafted_rows), spec_.draft_vocabulary),
      inputs_(device_, size_t{2} * device_.RowBucket(drafted_rows)),
      lists_(device_, ListsSize(context.limits.pass)) {
  if (device_.Kind() != DeviceKind::kCpu) WarmUp();
}

// Runs every bucket once, on the null page, so that no step records a graph.
void Head::WarmUp() {
  RaggedRows rows;
  rows.BeginGroup({&kNullPage, 1});
  while (rows.Size() < most_rows_.observed) {
    const int before = rows.Size();
    // The last bucket of either kind may be cut short.
    const int most = before < most_rows_.drafted ? most_rows_.drafted : most_rows_.observed;
    while (rows.Size() < std::min(device_.RowBucket(before + 1), most)) rows.Add(CausalRow(0));
    StoreEntries(rows, lists_.Data());
    if (before < most_rows_.drafted) Draft(rows);
  }
  device_.Wait();
}

void Head::Observe(const ObservedBatch& batch) {
  observed_.Clear();
  host_lists_.clear();
  for (const ObservedItem& item : batch.items) {
    observed_.BeginGroup(item.pages);
    for (int i = 0; i < std::ssize(item.rows); ++i) {
      observed_.Add(CausalRow(item.first_position + i));
      host_lists_.push_back(item.tokens[item.first_position + i + 1]);
    }
  }
  for (const ObservedItem& item : batch.items) {
    host_lists_.insert(host_lists_.end(), item.rows.begin(), item.rows.end());
  }
  for (const RowGroup& group : observed_.groups) {
    host_lists_.push_back(group.first_row + group.row_count - 1);
  }
  for (const ObservedItem& item : batch.items) host_lists_.push_back(item.slot);
  lists_.Upload(host_lists_);

  const int rows = observed_.Size();
  const int items = static_cast<int>(batch.items.size());
  const int32_t* tap_rows = lists_.Data() + rows;
  const int32_t* last_rows = tap_rows + rows;
  const Activations a(spec_, activations_.View(), rows);
  RowCopy gather = {.from_rows = tap_rows, .to = a.taps, .rows = rows};
  for (const Matrix& tap : batch.taps) gather.parts[gather.part_count++] = tap;
  kernels_.CopyRows(gather);
  StoreEntries(observed_, lists_.Data());
  kernels_.CopyRows({.parts = {a.feature},
                     .part_count = 1,
                     .from_rows = last_rows,
                     .to = features_.View(),
                     .to_rows = last_rows + items,
                     .rows = items});
}

// An entry depends only on its layer's input, so the last layer stops there.
void Head::StoreEntries(const RaggedRows& rows, const TokenId* tokens) {
  const int bucket = device_.RowBucket(rows.Size());
  Activations a(spec_, activations_.View(), bucket);
  attention_->Prepare(rows);
  Embed(tokens, a.embedded.Rows(0, rows.Size()));
  device_.Replay({this, uint64_t{2} * bucket}, [&] {
    if (spec_.is_eagle3 && spec_.has_fc) ReduceTaps(a);
    RunUpToLastLayer(a);
    Store(spec_.shape.Layers() - 1, a);
  });
}

void Head::Begin(std::span<const RequestState* const> requests) {
  const size_t half = inputs_.Size() / 2;
  host_lists_.assign(half + requests.size(), 0);
  for (size_t row = 0; row < requests.size(); ++row) {
    host_lists_[row] = requests[row]->tokens.back();
    host_lists_[half + row] = requests[row]->slot;
  }
  inputs_.Upload(host_lists_);
}

Matrix Head::Draft(const RaggedRows& rows) {
  const int bucket = device_.RowBucket(rows.Size());
  const Activations a(spec_, activations_.View(), bucket);
  const Matrix next_feature = features_.View().Rows(slots_, bucket);
  const Matrix logits = logits_.FirstRows(bucket);
  attention_->Prepare(rows);
  Embed(GetInputs().tokens, a.embedded.Rows(0, rows.Size()));
  device_.Replay({this, uint64_t{2} * bucket + 1}, [&] { RunDraftPass(a, next_feature, logits); });
  const Matrix wanted = logits.Rows(0, rows.Size());
  if (!weights_.output)
    target_.OutputHead(OutputInput(a, next_feature).Rows(0, rows.Size()), wanted);
  return wanted;
}

void Head::RunDraftPass(Activations a, const Matrix& next_feature, const Matrix& logits) {
  ops_.CopyRows(features_.View(), GetInputs().sources, a.feature);
  RunUpToLastLayer(a);
  // The last norm also makes the sum, so it can leave either as the next feature. EAGLE-1 wants
  // only the sum.
  const Matrix& sum = spec_.norm_output ? a.update : next_feature;
  const Matrix& normed = spec_.norm_output ? next_feature : a.normed;
  RunLayer(spec_.shape.Layers() - 1, a, sum);
  const DeviceArray<float>& weight =
      spec_.is_eagle3 ? weights_.final_norm : weights_.layers.back().mlp_norm;
  Normalize(sum, a.stream, weight.Data(), normed);
  if (weights_.output) weights_.output->Apply(OutputInput(a, next_feature), logits);
}

Matrix Head::OutputInput(const Activations& a, const Matrix& next_feature) const {
  return spec_.is_eagle3 && !spec_.norm_output ? a.normed : next_feature;
}

void Head::Embed(const TokenId* tokens, const Matrix& out) {
  if (weights_.embedding) {
    weights_.embedding->LookUp(tokens, out);
  } else {
    target_.Embed(tokens, out);
  }
}

void Head::ReduceTaps(const Activations& a) {
  const int width = spec_.fc_norm ? spec_.target_hidden : spec_.TapWidth();
  for (int first = 0; first < static_cast<int>(weights_.tap_norm.Size()); first += width) {
    const Matrix part = a.taps.Columns(first, width);
    Normalize(part, {}, weights_.tap_norm.Data() + first, part);
  }
  Project(weights_.fc, a.taps, a.feature);
}

void Head::RunUpToLastLayer(Activations& a) {
  if (spec_.is_eagle3) {
    const Matrix normed = a.joined.Columns(spec_.shape.hidden, spec_.shape.hidden);
    Normalize(a.embedded, {}, weights_.layers[0].attention_norm.Data(), a.embedded);
    Normalize(a.feature, {}, weights_.hidden_norm.Data(), normed);
    a.input = a.joined;
    a.residual = spec_.norm_before_residual ? normed : a.feature;
  } else {
    Project(weights_.fc, a.joined, a.reduced);
    a.input = a.residual = a.reduced;
  }
  for (int layer = 1; layer < spec_.shape.Layers(); ++layer) {
    RunLayer(layer - 1, a, a.update);
    Normalize(a.update, a.stream, weights_.layers[layer].attention_norm.Data(), a.normed);
    a.residual = a.update;
    a.input = a.normed;
  }
}

void Head::Store(int layer, const Activations& a) {
  const AttentionShape& shape = spec_.shape.attention;
  const LayerWeights& weights = weights_.layers[layer];
  weights.key_value->Apply(a.input, a.qkv.Columns(shape.QueryWidth(), 2 * shape.KvWidth()));
  // Padding lowers a head's mean square by this much.
  const float share =
      static_cast<float>(spec_.stored_head_dim) / static_cast<float>(shape.head_dim);
  attention_->Store(layer, a.qkv,
                    {weights.qkv_bias.Data(), weights.query_norm.Data(), weights.key_norm.Data(),
                     spec_.shape.norm_epsilon * share});
}

void Head::RunLayer(int layer, const Activations& a, const Matrix& update) {
  const LayerWeights& weights = weights_.layers[layer];
  const Matrix queries = a.qkv.Columns(0, a.attended.columns);
  weights.query->Apply(a.input, queries);
  Store(layer, a);
  attention_->Attend(layer, queries, a.attended);
  Project(weights.output, a.attended, a.stream);
  Normalize(a.stream, a.residual, weights.mlp_norm.Data(), a.normed);
  Project(weights.gate_up, a.normed, a.gate_up);
  ops_.GatedSilu(a.gate_up, a.gated);
  Project(weights.down, a.gated, update);
}

void Head::Normalize(const Matrix& in, const Matrix& addend, const float* weight,
                     const Matrix& out) {
  ops_.RmsNorm({in, addend, weight, spec_.shape.norm_epsilon, out});
}

void Head::Project(const Projection& projection, const Matrix& in, const Matrix& out) {
  projection.matrix->Apply(in, out);
  if (projection.bias.Size() > 0) ops_.AddBias(out, projection.bias.Data());
}

}  // namespace outrider::eagle
