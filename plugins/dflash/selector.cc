#include "selector.h"

namespace outrider::dflash {
namespace {

size_t MostLists(const Setup& setup) {
  return static_cast<size_t>(setup.rows.guesses) * setup.spec.candidates;
}

}  // namespace

MemoryNeeds Selector::Needs(const Setup& setup, const DescribeContext& context) {
  MemoryNeeds needs = setup.source.NetworkNeeds(
      [&](nn::Builder& net) { BuildCodebooks(setup.spec, setup.rows, net); }, context);
  needs.workspace_bytes += MostLists(setup) * sizeof(Choices);
  return needs;
}

Selector::Selector(const Setup& setup, const CreateContext& context)
    : codebooks_(setup.source.LoadNetwork(
          [&](nn::Builder& net) { ports_ = BuildCodebooks(setup.spec, setup.rows, net); },
          context)),
      lists_(context.device, MostLists(setup)) {}

const Choices* Selector::Reorder(const Levels& levels, const Choices* ranked,
                                 const BlockOutputs& block, Kernels& kernels) {
  const int tokens = levels.Listed(levels.Rows());
  rows_.rows.resize(tokens);
  codebooks_->Run(0, rows_, levels.tokens);
  kernels.Run(Select{.levels = levels,
                     .ranked = ranked,
                     .states = block.selector_states,
                     .as_predecessors = codebooks_->View(ports_.as_predecessors, tokens),
                     .as_successors = codebooks_->View(ports_.as_successors, tokens),
                     .lists = lists_.Data()});
  return lists_.Data();
}

}  // namespace outrider::dflash
