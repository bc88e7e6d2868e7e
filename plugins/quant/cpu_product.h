// The CPU's layout and product. As with unquantized weights, each output is one chain of
// multiply-adds in the order of the inputs, so no tile or block changes a result.
#pragma once

#include <cstddef>
#include <cstdint>

#include "format.h"
#include "outrider/matrix.h"

namespace outrider::quant {

// A scale is a float with any zero point in its lowest byte, which 16-bit scales leave free.
constexpr int32_t ZeroPointBits(Coding coding) { return HasZeroPoints(coding) ? 0xFF : 0; }

// Panel by panel: words of codes as [word][output], and then scales as [span][output]. A word holds
// consecutive inputs, the first lowest.
struct CpuLayout : MatrixFormat {
  static constexpr int kPanelOutputs = 32;
  // The most rows that one pass over the weights serves.
  static constexpr int kBlockRows = 96;

  // Of one matrix.
  int Panels() const { return CeilDiv(outputs, kPanelOutputs); }
  int InputsPerWord() const { return 32 / BitsOf(coding); }
  int WordsPerOutput() const { return inputs / InputsPerWord(); }
  size_t CodesAt(int panel) const {
    return static_cast<size_t>(panel) * (WordsPerOutput() + SpansIn(inputs)) * kPanelOutputs;
  }
  size_t ScalesAt(int panel) const {
    return CodesAt(panel) + static_cast<size_t>(WordsPerOutput()) * kPanelOutputs;
  }
  size_t Words() const { return CodesAt(matrices * Panels()); }
};

// Writes one panel's columns of in × weightsᵀ, for up to kBlockRows rows, on the calling thread.
void MultiplyPanel(const CpuLayout& layout, const uint32_t* weights, int panel, const Matrix& in,
                   const Matrix& out);

}  // namespace outrider::quant
