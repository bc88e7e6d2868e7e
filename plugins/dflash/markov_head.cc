#include "markov_head.h"

#include "outrider/operations.h"

namespace outrider::dflash {

MemoryNeeds MarkovHead::Needs(const Setup& setup, const DescribeContext& context) {
  MemoryNeeds needs = setup.source.NetworkNeeds(
      [&](nn::Builder& net) { BuildMarkovHead(setup.spec, setup.rows, net); }, context);
  needs.workspace_bytes +=
      DeviceMatrix::Bytes(context.activation_type, setup.rows.blocks, setup.spec.markov_rank);
  return needs;
}

MarkovHead::MarkovHead(const Setup& setup, const CreateContext& context)
    : kind_(setup.spec.markov_kind),
      from_anchor_(setup.spec.from_anchor),
      ops_(context.device.Ops()),
      network_(setup.source.LoadNetwork(
          [&](nn::Builder& net) { ports_ = BuildMarkovHead(setup.spec, setup.rows, net); },
          context)),
      first_memory_(context.device, context.activation_type, setup.rows.blocks,
                    setup.spec.markov_rank) {}

void MarkovHead::Shift(const Levels& levels, int level, const BlockOutputs& block) {
  const int trees = levels.Trees(level);
  const TokenId* before = levels.tokens + levels.ListedBefore(0, level);
  if (kind_ == MarkovKind::kRecurrent && level == 0) {
    Remember(first_memory_.FirstRows(trees));
    // It was trained over whole blocks, so it passes over an anchor's row that guesses nothing.
    if (!from_anchor_) Run(before, block.states.AtLevel(-1, trees));
  }
  Run(before, block.states.AtLevel(level, trees));
  const Matrix logits = block.logits.Rows(levels.Row(0, level), trees);
  ops_.ScaleAdd(network_->View(ports_.shift, trees), 1, logits, logits);
}

void MarkovHead::Run(const TokenId* before, const Matrix& states) {
  if (kind_ != MarkovKind::kVanilla)
    ops_.CopyRows(states, nullptr, network_->View(ports_.states, states.rows));
  rows_.rows.resize(states.rows);
  network_->Run(ports_.shifting, rows_, before);
  if (kind_ == MarkovKind::kRecurrent) Remember(network_->View(ports_.next_memory, states.rows));
}

void MarkovHead::Remember(const Matrix& memory) {
  ops_.CopyRows(memory, nullptr, network_->View(ports_.memory, memory.rows));
}

Matrix MarkovHead::EmbedListed(const Levels& levels) {
  rows_.rows.resize(levels.Listed(levels.Rows()));
  network_->Run(ports_.embedding, rows_, levels.tokens);
  return network_->View(ports_.embedded, rows_.Size());
}

}  // namespace outrider::dflash
