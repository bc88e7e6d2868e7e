// What every device does for the engine and the runtime's blocks, beyond the SDK.
#pragma once

#include "outrider/blocks.h"
#include "outrider/operations.h"

namespace outrider {

struct KvPlacement;
struct DeltaRuleArgs;
struct DeltaScanArgs;
struct ExpertBias;
struct RouterArgs;

// As nn::Convolution, with one set. `out` may not be `in`.
struct ConvolutionArgs {
  Matrix in;
  // Device memory, [taps, columns].
  const float* kernel = nullptr;
  // Each row is [taps, columns / group], of any width and alignment.
  Matrix shifts;
  int taps = 0;
  int group = 0;
  int period = 0;
  Matrix out;
};

class InternalAttention : public PagedAttention {
 public:
  // Where its layers lie.
  virtual const KvPlacement& Placement() const = 0;
  // Zeroes a page in every layer. Cannot be recorded.
  virtual void ClearPage(PageId page) = 0;
};

class InternalLinear : public DenseLinear {
 public:
  // `logits` is float32, and approximates the first columns of in × Wᵀ. Queues the replacing of
  // each row's highest by the products themselves: how many is up to the device, which may pass
  // over a few but never the first. No row's result depends on the others. May be recorded.
  virtual void Rescore(const Matrix& in, const Matrix& logits) = 0;
};

class InternalOperations : public Operations {
 public:
  std::unique_ptr<PagedAttention> MakeAttention(const AttentionShape& shape,
                                                const PassLimits& limits, int page_count) final {
    return PlaceAttention(shape, limits, page_count, nullptr);
  }
  // The same, but it owns its pages only if there is no `placement` in other memory.
  virtual std::unique_ptr<InternalAttention> PlaceAttention(const AttentionShape& shape,
                                                            const PassLimits& limits,
                                                            int page_count,
                                                            const KvPlacement* placement) = 0;

  // Queues the replacing of each NaN and infinity by 0, in a matrix of any float type and width.
  // Sets found[row], device memory, to 1 for a row that had one, and leaves the others as they are.
  virtual void ZeroNonFinite(const Matrix& matrix, uint8_t* found) = 0;

  // These queue work too, and may be recorded.

  // As GatedSilu, with GELU, in its tanh form.
  virtual void GatedGelu(const Matrix& gate_up, const Matrix& out) = 0;
  // out = curve(in) × factor, which is optional. `out` may be either.
  virtual void Squash(nn::Curve curve, const Matrix& in, const Matrix& factor,
                      const Matrix& out) = 0;
  // A row reads the earlier ones of its run.
  virtual void Convolve(const ConvolutionArgs& args) = 0;

  // These are for nn::DeltaNet.

  // One layer's pass. May be recorded.
  virtual void DeltaRule(const DeltaRuleArgs& args) = 0;
  // Takes logged rows into the states of `layers` layers, with the same arithmetic.
  virtual void ReplayDeltaRule(const DeltaScanArgs& args, int layers) = 0;

  // These are for nn::Experts, and may be recorded.

  virtual void Route(const RouterArgs& args) = 0;
  virtual void SumExperts(const ExpertSum& sum, const Matrix& out) = 0;
  virtual void AddExpertBias(const Matrix& pairs, const ExpertBias& bias) = 0;
  // As nn::Experts::clamped_swiglu, once `gate_up` has its bias, if there is one.
  virtual void ClampedSwiglu(const Matrix& gate_up, const ExpertBias& bias, const Matrix& out) = 0;

  // Queues logits = cap × tanh(logits / cap), for float32 of any width. Infinity gives NaN. May be
  // recorded.
  virtual void CapLogits(const Matrix& logits, float cap) = 0;
  // Queues the zeroing of the pages of `pool` that `pages` lists. Both are device memory, and
  // `page_bytes` is a multiple of 16.
  virtual void ClearPages(std::byte* pool, size_t page_bytes, const PageId* pages, int count) = 0;
};

// No plugin supplies a device, so each has them.
inline InternalOperations& InternalOps(Device& device) {
  return static_cast<InternalOperations&>(device.Ops());
}
inline InternalLinear& Internal(DenseLinear& linear) {
  return static_cast<InternalLinear&>(linear);
}

}  // namespace outrider
