#pragma once

#include <functional>
#include <memory>
#include <span>

#include "outrider/attention.h"
#include "outrider/checkpoint.h"
#include "outrider/device.h"
#include "outrider/linear.h"
#include "outrider/matrix.h"
#include "outrider/model_shape.h"
#include "outrider/sampler.h"

namespace outrider {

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
  // The same for a mixture, with the parts of each expert in turn.
  virtual std::unique_ptr<Linear> LoadExperts(std::span<const StoredTensor> parts,
                                              const ExpertRouting& routing) = 0;
  // The product with `weights`, which the caller owns and may rewrite between calls. Making it may
  // overwrite them. A kernel that writes them must not let later ones start early.
  virtual std::unique_ptr<Linear> BorrowMatrix(const Matrix& weights, const LinearUse& use) = 0;
  // With room for pages 0 to page_count - 1, where page 0 is kNullPage.
  virtual std::unique_ptr<PagedAttention> MakeAttention(const AttentionShape& shape,
                                                        const PassLimits& limits,
                                                        int page_count) = 0;
  // For up to `max_rows` rows of up to `vocabulary` logits.
  virtual std::unique_ptr<Sampler> MakeSampler(int max_rows, int vocabulary) = 0;

  // These queue work, and may be recorded by Device::Replay.

  // out = in / rms(in) × weight. `out` may be `in` or `addend`.
  virtual void RmsNorm(const RmsNormArgs& args) = 0;
  // out = silu(gate) × up, where `gate_up` holds [gate ‖ up].
  virtual void GatedSilu(const Matrix& gate_up, const Matrix& out) = 0;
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
};

}  // namespace outrider
