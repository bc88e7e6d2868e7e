// The matrix product, on the calling thread.
//
// Each output is one chain of multiply-adds over the inputs, in their order, and a vector's lanes
// are different outputs. So no choice of tile or block changes a result.
#pragma once

#include <cstddef>

#include "outrider/matrix.h"
#include "outrider/types.h"

namespace outrider::cpu {

inline constexpr size_t kPanelOutputs = 32;
// The most rows that one pass over the weights serves.
inline constexpr int kBlockRows = 96;
// How far past the end of the weights the kernel may prefetch.
inline constexpr size_t kPrefetchSlackBytes = 64 << 10;

// A weight matrix as [panel][input][kPanelOutputs], whose last panel is padded.
struct PackedWeights {
  const std::byte* data = nullptr;
  DType type = DType::kFloat32;
  size_t outputs = 0;
  size_t inputs = 0;

  size_t Panels() const { return CeilDiv(outputs, kPanelOutputs); }

  // Where an output's weight for input 0 lies, in elements; each later input is kPanelOutputs on.
  // Outputs i and i + 16 of bfloat16 share a word, which a shift and a mask then widen.
  size_t Start(size_t output) const {
    constexpr size_t kHalf = kPanelOutputs / 2;
    const size_t lane = output % kPanelOutputs;
    const size_t slot = type == DType::kBFloat16 ? lane % kHalf * 2 + lane / kHalf : lane;
    return (output - lane) * inputs + slot;
  }
};

// Writes the columns of in × weightsᵀ that belong to panels [begin, end), for up to kBlockRows
// rows.
void MultiplyPanels(const PackedWeights& weights, size_t begin, size_t end, const Matrix& in,
                    const Matrix& out);

}  // namespace outrider::cpu
