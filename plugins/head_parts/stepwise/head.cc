#include "head.h"

#include <algorithm>

#include "outrider/operations.h"

namespace outrider::heads {
namespace {

// A longer pass would be no faster for each row, and its buffers come out of the KV pool.
int ObservedRows(const PassLimits& limits) { return std::min(limits.rows, 2048); }

size_t ListsSize(const PassLimits& limits) {
  return size_t{2} * (ObservedRows(limits) + limits.requests);
}

// From the taps to KV and features, and from features to logits.
constexpr int kObserving = 0;
constexpr int kDrafting = 1;

// It sets `ports`.
nn::Definition WithPasses(const HeadDesign& design, int observed_rows, int drafted_rows,
                          Ports& ports) {
  return [&design, observed_rows, drafted_rows, &ports](nn::Builder& net) {
    ports = design.build(net);
    net.AddPass({{ports.taps}, {ports.feature}, observed_rows});
    net.AddPass({{ports.feature}, {ports.next_feature, ports.logits}, drafted_rows});
  };
}

}  // namespace

MemoryNeeds Head::Needs(const HeadDesign& design, int drafted_rows,
                        const DescribeContext& context) {
  const PassLimits& pass = context.limits.pass;
  Ports ports;
  MemoryNeeds needs = design.source.NetworkNeeds(
      WithPasses(design, ObservedRows(pass), drafted_rows, ports), context);
  needs.workspace_bytes += (size_t{2} * drafted_rows + ListsSize(pass)) * sizeof(int32_t);
  needs.bytes_per_slot += DeviceMatrix::Bytes(context.activation_type, 1, ports.feature.width);
  return needs;
}

Head::Head(const HeadDesign& design, int drafted_rows, const CreateContext& context,
           Kernels& kernels)
    : ops_(context.device.Ops()),
      kernels_(kernels),
      observed_rows_(ObservedRows(context.limits.pass)),
      network_(design.source.LoadNetwork(WithPasses(design, observed_rows_, drafted_rows, ports_),
                                         context)),
      slot_features_(context.device, context.activation_type, context.limits.pass.requests,
                     ports_.feature.width),
      inputs_(context.device, size_t{2} * drafted_rows),
      lists_(context.device, ListsSize(context.limits.pass)) {}

void Head::Observe(const ObservedBatch& batch) {
  std::vector<ObservedItem> pieces;
  int room = observed_rows_;
  const auto flush = [&] {
    if (!pieces.empty()) ObserveInOnePass({pieces, batch.taps});
    pieces.clear();
    room = observed_rows_;
  };
  for (ObservedItem rest : batch.items) {
    while (!rest.rows.empty()) {
      const int count = std::min<int>(room, std::ssize(rest.rows));
      pieces.emplace_back(rest).rows = rest.rows.first(count);
      rest.rows = rest.rows.subspan(count);
      rest.first_position += count;
      room -= count;
      if (room == 0) flush();
    }
  }
  flush();
}

void Head::ObserveInOnePass(const ObservedBatch& batch) {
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
  network_->Run(kObserving, observed_, lists_.Data());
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
  network_->Run(kDrafting, rows, GetInputs().tokens);
  features_ = network_->View(ports_.next_feature, rows.Size());
  return network_->View(ports_.logits, rows.Size());
}

}  // namespace outrider::heads
