#pragma once

#include <memory>
#include <span>
#include <vector>

#include "levels.h"
#include "outrider/context.h"
#include "outrider/proposer.h"
#include "setup.h"

namespace outrider::dflash {

// A drafter's layers and output head on a device. Its KV lies in each request's pages, and
// entry i comes from the target's states at position i alone. A block's own KV goes to pages past
// the pool's, so no request needs room for it, and no shared page can be spoiled.
class Backbone {
 public:
  static MemoryNeeds Needs(const Setup& setup, const DescribeContext& context);

  Backbone(const Setup& setup, const CreateContext& context);

  void Observe(const ObservedBatch& batch);

  // Runs a block for each of `items`, which come deepest first. The result is valid until the next
  // call.
  BlockOutputs Draft(std::span<const ProposeItem* const> items);

 private:
  void AddBlock(const ProposeItem& item, int index);

  const DrafterSpec& spec_;
  Operations& ops_;
  std::vector<PageId> spare_pages_;
  BackbonePorts ports_;
  std::unique_ptr<nn::Network> network_;
  OutputPorts output_ports_;
  std::unique_ptr<nn::Network> output_head_;
  // Rows of the taps, or else the blocks' tokens and then their rows that guess.
  DeviceArray<int32_t> list_;
  std::vector<int32_t> host_list_;
  std::vector<PageId> pages_;
  RaggedRows rows_;
};

}  // namespace outrider::dflash
