#pragma once

#include <memory>
#include <vector>

#include "head_spec.h"
#include "head_weights.h"
#include "kernels.h"
#include "outrider/operations.h"
#include "outrider/proposer.h"

namespace outrider::eagle {

// An EAGLE head on a device, with its KV, which lies under the target's page ids. Entry i comes
// from the target's state at position i and from token i + 1. Calls queue work.
class Head {
 public:
  // What one pass of drafting reads, for each row. Device memory, with room for padding rows.
  struct Inputs {
    TokenId* tokens;
    // Whose feature it continues: a slot's last observed position, or FirstPassSource() + a row of
    // the pass before.
    int32_t* sources;
  };

  static MemoryNeeds Needs(const HeadSpec& spec, ModelSource& source, int drafted_rows,
                           const DescribeContext& context);

  // `kernels` must outlive it. Throws Error for a tensor that is missing or misshapen.
  Head(HeadSpec spec, ModelSource& source, int drafted_rows, const CreateContext& context,
       Kernels& kernels);
  Head(const Head&) = delete;
  Head& operator=(const Head&) = delete;
  ~Head() { device_.Forget(this); }

  // Stores the entries of the observed rows, and keeps each slot's last feature.
  void Observe(const ObservedBatch& batch);

  Inputs GetInputs() const { return {inputs_.Data(), inputs_.Data() + inputs_.Size() / 2}; }
  int FirstPassSource() const { return slots_; }
  // Sets the inputs for a draft's first pass, which has a row for each of `requests`.
  void Begin(std::span<const RequestState* const> requests);
  // Returns float32 logits over the draft vocabulary, valid until the next call.
  Matrix Draft(const RaggedRows& rows);

 private:
  struct Activations;

  void WarmUp();
  void Embed(const TokenId* tokens, const Matrix& out);
  void StoreEntries(const RaggedRows& rows, const TokenId* tokens);
  void ReduceTaps(const Activations& a);
  // Leaves the last layer's input in a.input.
  void RunUpToLastLayer(Activations& a);
  void Store(int layer, const Activations& a);
  // Leaves the MLP's output, which is not yet added to the residual, in `update`.
  void RunLayer(int layer, const Activations& a, const Matrix& update);
  void RunDraftPass(Activations a, const Matrix& next_feature, const Matrix& logits);
  // What the output matrix reads after that pass.
  Matrix OutputInput(const Activations& a, const Matrix& next_feature) const;
  void Normalize(const Matrix& in, const Matrix& addend, const float* weight, const Matrix& out);
  void Project(const Projection& projection, const Matrix& in, const Matrix& out);

  HeadSpec spec_;
  Device& device_;
  Operations& ops_;
  Model& target_;
  Kernels& kernels_;
  int slots_;
  HeadRows most_rows_;
  HeadWeights weights_;
  std::unique_ptr<PagedAttention> attention_;
  DeviceMatrix activations_;
  // A feature for each slot, and then for each row of the last pass.
  DeviceMatrix features_;
  DeviceMatrix logits_;
  DeviceArray<int32_t> inputs_;
  // Observe's tokens, rows of the taps, last rows and their slots.
  DeviceArray<int32_t> lists_;
  std::vector<int32_t> host_lists_;
  RaggedRows observed_;
};

}  // namespace outrider::eagle
