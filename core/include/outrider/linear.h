#pragma once

#include "outrider/blocks.h"
#include "outrider/experts.h"
#include "outrider/matrix.h"
#include "outrider/types.h"

namespace outrider {

struct RmsNormArgs {
  Matrix in;
  // Optional. Added to `in` first, and the sum is stored in `in`: a residual connection.
  Matrix addend;
  // Device memory, one for each column.
  const float* weight = nullptr;
  float epsilon = 0;
  Matrix out;
  // Optional. Before all else, `in` becomes this. It needs an addend.
  ExpertSum sum;
};

// A weight matrix W of shape [outputs, inputs], which it owns, on one device.
class Linear {
 public:
  virtual ~Linear() = default;

  // Queues out = in × Wᵀ. `in` has the device's activation type. A row of `out` depends on that row
  // of `in` alone, bit for bit, however many rows there are. May be recorded by Device::Replay.
  virtual void Apply(const Matrix& in, const Matrix& out) = 0;

  // Optional, for a Linear that converts its input and can save a pass over it. Each queues one of
  // Operations' steps and Apply of its result, with the same bits as those two. It may instead
  // return false, having queued nothing.
  virtual bool ApplyAfterNorm(const RmsNormArgs& /*norm*/, const Matrix& /*out*/) { return false; }
  virtual bool ApplyAfterGate(nn::Activation /*activation*/, const Matrix& /*gate_up*/,
                              const Matrix& /*out*/) {
    return false;
  }
};

// An unquantized matrix, which can serve as an embedding too.
class DenseLinear : public Linear {
 public:
  // Queues a copy of row ids[i] of W to row i of `out`. `ids` is device memory. An id that W lacks
  // gives zeros. May be recorded by Device::Replay.
  virtual void LookUp(const TokenId* ids, const Matrix& out) = 0;
};

// How a Linear will be called.
struct LinearUse {
  int max_rows = 0;
  // Whether `out` is float32, as logits are, instead of the activation type.
  bool float_output = false;
};

}  // namespace outrider
