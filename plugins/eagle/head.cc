#include "head.h"

#include "outrider/operations.h"

namespace outrider::eagle {
namespace {

size_t ListsSize(const PassLimits& limits) { return size_t{2} * (limits.rows + limits.requests); }

}  // namespace

MemoryNeeds Head::Needs(const HeadSpec& spec, ModelSource& source, int drafted_rows,
                        const DescribeContext& context) {
  const PassLimits& pass = context.limits.pass;
  MemoryNeeds needs = source.NetworkNeeds(
      [&](nn::Builder& net) { BuildNetwork(spec, {pass.rows, drafted_rows}, net); }, context);
  needs.workspace_bytes += (size_t{2} * drafted_rows + ListsSize(pass)) * sizeof(int32_t);
  needs.bytes_per_slot += DeviceMatrix::Bytes(context.activation_type, 1, spec.shape.hidden);
  return needs;
}

Head::Head(const HeadSpec& spec, ModelSource& source, int drafted_rows,
           const CreateContext& context, Kernels& kernels)
    : ops_(context.device.Ops()),
      kernels_(kernels),
      network_(source.LoadNetwork(
          [&](nn::Builder& net) {
            ports_ = BuildNetwork(spec, {context.limits.pass.rows, drafted_rows}, net);
          },
          context)),
      slot_features_(context.device, context.activation_type, context.limits.pass.requests,
                     spec.shape.hidden),
      inputs_(context.device, size_t{2} * drafted_rows),
      lists_(context.device, ListsSize(context.limits.pass)) {}

void Head::Observe(const ObservedBatch& batch) {
  observed_.Clear();
  host_lists_.clear();
  for (const ObservedItem& item : batch.items) {
    observed_.BeginGroup(item.pages, item.slot);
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
  RowCopy gather = {.from_rows = tap_rows, .to = network_->View(ports_.taps, rows), .rows = rows};
  for (const Matrix& tap : batch.taps) gather.parts[gather.part_count++] = tap;
  kernels_.CopyRows(gather);
  network_->Run(ports_.observing, observed_, lists_.Data());
  kernels_.CopyRows({.parts = {network_->View(ports_.feature, rows)},
                     .part_count = 1,
                     .from_rows = last_rows,
                     .to = slot_features_.View(),
                     .to_rows = last_rows + items,
                     .rows = items});
}

void Head::Begin(std::span<const RequestState* const> requests) {
  const size_t half = inputs_.Size() / 2;
  host_lists_.assign(half + requests.size(), 0);
  for (size_t row = 0; row < requests.size(); ++row) {
    host_lists_[row] = requests[row]->tokens.back();
    host_lists_[half + row] = requests[row]->slot;
  }
  inputs_.Upload(host_lists_);
  features_ = slot_features_.View();
}

Matrix Head::Draft(const RaggedRows& rows) {
  ops_.CopyRows(features_, GetInputs().sources, network_->View(ports_.feature, rows.Size()));
  network_->Run(ports_.drafting, rows, GetInputs().tokens);
  features_ = network_->View(ports_.next_feature, rows.Size());
  return network_->View(ports_.logits, rows.Size());
}

}  // namespace outrider::eagle
