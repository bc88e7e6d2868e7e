#include "backbone.h"

#include <algorithm>

#include "outrider/operations.h"

namespace outrider::dflash {
namespace {

size_t ListSize(const Setup& setup) {
  return std::max(setup.rows.observed, setup.rows.blocks * setup.spec.block + setup.rows.guesses);
}

// A block may reach past the longest text.
template <typename Context>
Context WithRoomForABlock(Context context) {
  context.limits.pass.context += kMaxDraftNodes;
  return context;
}

}  // namespace

MemoryNeeds Backbone::Needs(const Setup& setup, const DescribeContext& context) {
  MemoryNeeds needs = setup.source.NetworkNeeds(
      [&](nn::Builder& net) { BuildBackbone(setup.spec, setup.rows, net); },
      WithRoomForABlock(context));
  needs.workspace_bytes += ListSize(setup) * sizeof(int32_t);
  return needs += setup.source.NetworkNeeds(
             [&](nn::Builder& net) {
               BuildOutputHead(setup.spec, setup.rows, setup.OutputQuantizer(), net);
             },
             context);
}

Backbone::Backbone(const Setup& setup, const CreateContext& context)
    : spec_(setup.spec),
      ops_(context.device.Ops()),
      spare_pages_(context.spare_pages.begin(), context.spare_pages.end()),
      list_(context.device, ListSize(setup)) {
  network_ = setup.source.LoadNetwork(
      [&](nn::Builder& net) { ports_ = BuildBackbone(spec_, setup.rows, net); },
      WithRoomForABlock(context));
  output_head_ = setup.source.LoadNetwork(
      [&](nn::Builder& net) {
        output_ports_ = BuildOutputHead(spec_, setup.rows, setup.OutputQuantizer(), net);
      },
      context);
}

void Backbone::Observe(const ObservedBatch& batch) {
  rows_.Clear();
  host_list_.clear();
  for (const ObservedItem& item : batch.items) {
    rows_.BeginGroup(item.pages, item.slot);
    for (int i = 0; i < std::ssize(item.rows); ++i) rows_.Add(CausalRow(item.first_position + i));
    host_list_.insert(host_list_.end(), item.rows.begin(), item.rows.end());
  }
  list_.Upload(host_list_);
  const Matrix taps = network_->View(ports_.taps, rows_.Size());
  for (int first = 0; const Matrix& tap : batch.taps) {
    ops_.CopyRows(tap, list_.Data(), taps.Columns(first, tap.columns));
    first += tap.columns;
  }
  network_->Run(ports_.observing, rows_, nullptr);
}

// It always has all of its rows, since those that look ahead were trained to see them.
void Backbone::AddBlock(const ProposeItem& item, int index) {
  const int anchor = static_cast<int>(item.tokens.size()) - 1;
  pages_.assign(item.pages.begin(), item.pages.begin() + PagesFor(anchor));
  for (int page = 0; page < PagesFor(spec_.block); ++page) {
    pages_.push_back(spare_pages_[index * PagesFor(spec_.block) + page]);
  }
  rows_.BeginGroup(pages_, item.slot);
  const int first_entry = PagesFor(anchor) * kPageTokens;
  for (int row = 0; row < spec_.block; ++row) {
    const uint64_t so_far = (uint64_t{2} << row) - 1;
    rows_.Add({anchor + row, first_entry + row, anchor, so_far << (first_entry - anchor)});
    host_list_.push_back(row == 0 ? item.tokens.back() : spec_.mask_token);
  }
}

BlockOutputs Backbone::Draft(std::span<const ProposeItem* const> items) {
  rows_.Clear();
  host_list_.clear();
  for (int index = 0; index < std::ssize(items); ++index) AddBlock(*items[index], index);
  for (int level = 0; level < items.front()->depth; ++level) {
    for (int index = 0; index < std::ssize(items) && items[index]->depth > level; ++index) {
      host_list_.push_back(index * spec_.block + spec_.FirstGuess() + level);
    }
  }
  list_.Upload(host_list_);
  const int rows = rows_.Size();
  const int guesses = static_cast<int>(host_list_.size()) - rows;
  network_->Run(ports_.drafting, rows_, list_.Data());
  ops_.CopyRows(network_->View(ports_.states, rows), list_.Data() + rows,
                output_head_->View(output_ports_.states, guesses));
  rows_.rows.resize(guesses);
  output_head_->Run(0, rows_, nullptr);

  const auto by_block = [&](nn::Value value) {
    const int first = spec_.FirstGuess();
    return BlockRows{network_->View(value, rows).Rows(first, rows - first), spec_.block};
  };
  return {output_head_->View(output_ports_.logits, guesses), by_block(ports_.states),
          spec_.selector_rank > 0 ? by_block(ports_.selector_states) : BlockRows()};
}

}  // namespace outrider::dflash
