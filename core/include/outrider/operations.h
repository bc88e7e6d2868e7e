#pragma once

#include <functional>
#include <memory>
#include <span>

#include "outrider/attention.h"
#include "outrider/blocks.h"
#include "outrider/checkpoint.h"
#include "outrider/device.h"
#include "outrider/linear.h"
#include "outrider/matrix.h"
#include "outrider/model_shape.h"
#include "outrider/sampler.h"

namespace outrider {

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

// The parts of a transformer, on one device. Matrices have its activation type and a multiple of 8
// columns. Each row is computed on its own, and reductions have a fixed order.
class Operations {
 public:
  virtual ~Operations() = default;

  // These allocate, so they belong at start. They throw Error for a shape that the device cannot
  // run or memory that it lacks, and name a tensor that is not finite in the activation type.

  // A float tensor as float32, for norm weights and biases. Several are joined end to end.
  virtual DeviceArray<float> LoadVector(std::span<const StoredTensor> parts) = 0;
  // Float matrices of equal width, stacked into one. It may have any number of rows.
  virtual std::unique_ptr<DenseLinear> LoadMatrix(std::span<const StoredTensor> parts,
                                                  const LinearUse& use) = 0;
  // The product with `weights`, which the caller owns and may rewrite between calls. Making it may
  // overwrite them. A kernel that writes them must not let later ones start early.
  virtual std::unique_ptr<Linear> BorrowMatrix(const Matrix& weights, const LinearUse& use) = 0;
  // With room for pages 0 to page_count - 1, where page 0 is kNullPage. It owns them, unless the
  // runtime gives it a `placement` in other memory.
  virtual std::unique_ptr<PagedAttention> MakeAttention(const AttentionShape& shape,
                                                        const PassLimits& limits, int page_count,
                                                        const KvPlacement* placement = nullptr) = 0;
  // For up to `max_rows` rows of up to `vocabulary` logits.
  virtual std::unique_ptr<Sampler> MakeSampler(int max_rows, int vocabulary) = 0;

  // These queue work, and may be recorded by Device::Replay.

  // out = in / rms(in) × weight. `out` may be `in` or `addend`.
  virtual void RmsNorm(const RmsNormArgs& args) = 0;
  // out = silu(gate) × up, where `gate_up` holds [gate ‖ up].
  virtual void GatedSilu(const Matrix& gate_up, const Matrix& out) = 0;
  // The same with GELU, in its tanh form.
  virtual void GatedGelu(const Matrix& gate_up, const Matrix& out) = 0;
  // out = in × factor + addend, which is optional. `out` may be either. All may instead be float32,
  // of any width.
  virtual void ScaleAdd(const Matrix& in, float factor, const Matrix& addend,
                        const Matrix& out) = 0;
  // `bias` is device memory, one for each column.
  virtual void AddBias(const Matrix& matrix, const float* bias) = 0;
  // Row i of `out` becomes row rows[i] of `in`, or row i if `rows`, device memory, is null.
  virtual void CopyRows(const Matrix& in, const int32_t* rows, const Matrix& out) = 0;

  // For a plugin's CPU kernels: calls body(begin, end), which must not throw, on ranges that cover
  // [0, count), and returns when all have. `cost` is roughly how many floats they touch together.
  // The CPU device shares the ranges among its threads; a GPU leaves them to the calling one.
  virtual void ForRanges(int64_t count, int64_t /*cost*/,
                         const std::function<void(int64_t, int64_t)>& body) {
    body(0, count);
  }

  // Queues the replacing of each NaN and infinity by 0, in a matrix of any float type and width.
  // Sets found[row], device memory, to 1 for a row that had one, and leaves the others as they are.
  virtual void ZeroNonFinite(const Matrix& matrix, uint8_t* found) = 0;

  // These queue work too, and may be recorded.

  // out = curve(in) × factor, which is optional. `out` may be either.
  virtual void Squash(nn::Curve curve, const Matrix& in, const Matrix& factor,
                      const Matrix& out) = 0;
  // A row reads the earlier ones of its run.
  virtual void Convolve(const ConvolutionArgs& args) = 0;

  // These are for the runtime's nn::DeltaNet, and their arguments are no part of the SDK.

  // One layer's pass. May be recorded.
  virtual void DeltaRule(const DeltaRuleArgs& args) = 0;
  // Takes logged rows into the states of `layers` layers, with the same arithmetic.
  virtual void ReplayDeltaRule(const DeltaScanArgs& args, int layers) = 0;

  // These are for nn::Experts. The first is as LoadMatrix, with the parts of each expert in turn.
  // The others may be recorded.

  virtual std::unique_ptr<Linear> LoadExperts(std::span<const StoredTensor> parts,
                                              const ExpertRouting& routing) = 0;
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

}  // namespace outrider
