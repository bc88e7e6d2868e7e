#pragma once

#include <memory>
#include <vector>

#include "design.h"
#include "kernels.h"
#include "outrider/context.h"
#include "outrider/proposer.h"

namespace outrider::heads {

// A head on a device, with any KV of its own, which lies under the target's page ids. Entry i comes
// from the target's state at position i and from token i + 1. Calls queue work.
class Head {
 public:
  // What one pass of drafting reads, for each row. Device memory.
  struct Inputs {
    TokenId* tokens;
    // Whose feature it continues: in the first pass a slot, and then a row of the pass before.
    int32_t* sources;
  };

  static MemoryNeeds Needs(const HeadDesign& design, int drafted_rows,
                           const DescribeContext& context);

  // `kernels` must outlive it. Throws Error for a tensor that is missing or misshapen.
  Head(const HeadDesign& design, int drafted_rows, const CreateContext& context, Kernels& kernels);

  // Stores the entries of the observed rows, and keeps each slot's last feature.
  void Observe(const ObservedBatch& batch);

  Inputs GetInputs() const { return {inputs_.Data(), inputs_.Data() + inputs_.Size() / 2}; }
  // Sets the inputs for a draft's first pass, which has a row for each of `requests`.
  void Begin(std::span<const RequestState* const> requests);
  // Returns float32 logits over the draft vocabulary, valid until the next call.
  Matrix Draft(const RaggedRows& rows);

 private:
  void ObserveInOnePass(const ObservedBatch& batch);

  Operations& ops_;
  Kernels& kernels_;
  int observed_rows_;
  Ports ports_;
  std::unique_ptr<nn::Network> network_;
  DeviceMatrix slot_features_;
  // What Inputs::sources index.
  Matrix features_;
  DeviceArray<int32_t> inputs_;
  // Observe's tokens, rows of the taps, last rows and their slots.
  DeviceArray<int32_t> lists_;
  std::vector<int32_t> host_lists_;
  RaggedRows observed_;
};

}  // namespace outrider::heads
