#pragma once

#include <memory>

#include "levels.h"
#include "outrider/context.h"
#include "setup.h"

namespace outrider::dflash {

// DSpark's head, which makes a row's logits depend on the guess before.
class MarkovHead {
 public:
  static MemoryNeeds Needs(const Setup& setup, const DescribeContext& context);

  MarkovHead(const Setup& setup, const CreateContext& context);

  // Shifts a level's logits by the listed tokens of the level before. Levels must come in order.
  void Shift(const Levels& levels, int level, const BlockOutputs& block);
  // Its table's row for each place in the list of tokens, valid until the next call.
  Matrix EmbedListed(const Levels& levels);

 private:
  void Run(const TokenId* before, const Matrix& states);
  // For the next Run.
  void Remember(const Matrix& memory);

  MarkovKind kind_;
  bool from_anchor_;
  Operations& ops_;
  MarkovPorts ports_;
  std::unique_ptr<nn::Network> network_;
  // Zeros, with which a recurrent head starts.
  DeviceMatrix first_memory_;
  RaggedRows rows_;
};

}  // namespace outrider::dflash
