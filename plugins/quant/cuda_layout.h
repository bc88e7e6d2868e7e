// The GPU's layout, in which a lane's 16 bytes decode straight into its part of tensor-core
// operands. The memory plan uses it too, so it needs no toolkit.
//
// A strip is 16 outputs. Its codes are chunks of 32 lanes x 4 words. Lane l holds output l / 4 in
// words 0 and 2, and the output 8 further on in words 1 and 3. Each word covers a stretch of
// WordInputs inputs, of which it has the pair from 2 * (l % 4) on in every 8.
//
// For products in FP8, a unit of a strip is instead a swizzled line of 128 bytes for each output.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "format.h"
#include "kernel_parts/gemm_plan.h"
#include "outrider/quantizer.h"

namespace outrider::quant {

inline constexpr int kChunkBytes = 512;

OUTRIDER_HOST_DEVICE constexpr int WordInputs(Coding coding) { return 128 / BitsOf(coding); }
OUTRIDER_HOST_DEVICE constexpr int ChunkInputs(Coding coding) { return 2 * WordInputs(coding); }

// Where in a word one element of a pair lies. Integers are masked out a pair at a time.
OUTRIDER_HOST_DEVICE constexpr int BitOf(Coding coding, int pair, int element) {
  return coding == Coding::kNf4 ? 8 * pair + 4 * element : BitsOf(coding) * pair + 16 * element;
}

// The same for FP4. Each half of a word has four codes, of which a shift and a mask bring three
// into the sign and the lowest exponents of a bfloat16. The last fills the bits between them.
OUTRIDER_HOST_DEVICE constexpr uint32_t PlaceFp4(uint32_t code, int pair, int element) {
  const uint32_t sign = code >> 3;
  const uint32_t half = pair < 3 ? (sign << 15 | (code & 7) << 6) >> 3 * pair
                                 : sign << 14 | (code & 6) << 9 | (code & 1) << 13;
  return half << 16 * element;
}

// A strip's scales for one span, as [output % 8][output / 8]. Each is a scale in the activation
// type, and for integers also a zero point, both in the form that decoding wants. FP8's are
// float32, and MXFP4's E8M0. Two spans of NVFP4 lie together, as [output % 8][span][output / 8].
OUTRIDER_HOST_DEVICE constexpr int SpanBytes(Coding coding) {
  if (coding == Coding::kMxFp4) return kStripOutputs;
  return kStripOutputs * (coding == Coding::kNf4 || coding == Coding::kNvFp4 ? 2 : 4);
}

OUTRIDER_HOST_DEVICE constexpr int UnitCodeBytes(Coding coding) {
  return kUnitInputs / ChunkInputs(coding) * kChunkBytes;
}

// Codes as [unit][strip], so that a block fetches a unit of all its strips in one copy. Then scales
// in the same way, where units that share a span share them.
struct CudaLayout : MatrixFormat {
  OUTRIDER_HOST_DEVICE int MatrixStrips() const { return CeilDiv(outputs, kStripOutputs); }
  OUTRIDER_HOST_DEVICE int Strips() const { return matrices * MatrixStrips(); }
  // To an even number of units.
  OUTRIDER_HOST_DEVICE int PaddedInputs() const {
    return CeilDiv(inputs, 2 * kUnitInputs) * 2 * kUnitInputs;
  }
  OUTRIDER_HOST_DEVICE int Units() const { return PaddedInputs() / kUnitInputs; }
  bool HasGroups() const { return SpansIn(inputs) > 1; }
  // With `has_short_spans` a span is one scale, twice, in the least that the copy engine fetches.
  OUTRIDER_HOST_DEVICE int UnitScaleBytes() const {
    return has_short_spans ? 16 : SpansIn(kUnitInputs) * SpanBytes(coding);
  }
  OUTRIDER_HOST_DEVICE int ScaleShift() const {
    return std::max(span_shift - std::countr_zero(unsigned{kUnitInputs}), 0);
  }

  // Offsets in bytes.
  OUTRIDER_HOST_DEVICE size_t CodesAt(int unit, int strip) const {
    return (static_cast<size_t>(unit) * Strips() + strip) * UnitCodeBytes(coding);
  }
  OUTRIDER_HOST_DEVICE size_t ScalesAt(int unit, int strip) const {
    const size_t shared_unit = unit >> ScaleShift();
    return CodesAt(Units(), 0) + (shared_unit * Strips() + strip) * UnitScaleBytes();
  }
  size_t Bytes() const { return ScalesAt(Units() - 1, Strips()); }

  // Only for products in FP8, whose groups are whole units. It saves a fortieth of their reading.
  bool has_short_spans = false;
};

// A view of device memory.
struct CudaWeights {
  // The chunk and the span that hold an input.
  OUTRIDER_HOST_DEVICE std::byte* Chunk(int strip, int input) const {
    const int offset = input % kUnitInputs / ChunkInputs(layout.coding) * kChunkBytes;
    return data + layout.CodesAt(input / kUnitInputs, strip) + offset;
  }
  OUTRIDER_HOST_DEVICE std::byte* Span(int strip, int input) const {
    const int offset = (input % kUnitInputs >> layout.span_shift) * SpanBytes(layout.coding);
    return data + layout.ScalesAt(input / kUnitInputs, strip) + offset;
  }

  CudaLayout layout;
  std::byte* data;
};

// A product's input in FP8, in scratch memory: a scale for each row, and then the rows, which zeros
// fill up to whole units.
struct Fp8Input {
  Fp8Input(std::byte* scratch, int row_count, int input_count)
      : scales(reinterpret_cast<float*>(scratch)),
        codes(scratch + ScaleBytes(row_count)),
        rows(row_count),
        row_bytes(RowBytes(input_count)) {}

  // A tile reads scales for rows that it lacks.
  static size_t ScaleBytes(int rows) { return (CeilDiv(rows, 256) + 1) * sizeof(float[256]); }
  static int RowBytes(int inputs) { return CeilDiv(inputs, kUnitInputs) * kUnitInputs; }
  static size_t Bytes(int rows, int inputs) {
    return ScaleBytes(rows) + static_cast<size_t>(rows) * RowBytes(inputs);
  }

  float* scales;
  std::byte* codes;
  int rows;
  int row_bytes;
};

// Without warpgroups, it is faster from this many rows on to expand a matrix to 16 bits and use the
// device's product.
inline constexpr int kExpandFromRows = 384;

// For either of those. A matrix that needs more is expanded in slices.
inline size_t ScratchBytes(const QuantizerDescribeContext& context) {
  constexpr size_t kMostExpandedBytes = 256 << 20;
  size_t most = 0;
  for (const WeightStack& stack : context.stacks) {
    const int rows = context.use.max_rows * std::max(stack.choices, 1);
    most = std::max(most, Fp8Input::Bytes(rows, stack.inputs));
    if (rows < kExpandFromRows || stack.experts > 0) continue;
    size_t outputs = kStripOutputs;
    for (const WeightModule& module : stack.modules) outputs += module.outputs;
    most = std::max(most, std::min(outputs * stack.inputs * sizeof(uint16_t), kMostExpandedBytes));
  }
  return most;
}

}  // namespace outrider::quant
