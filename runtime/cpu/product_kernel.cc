#include "runtime/cpu/product_kernel.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/product_kernel.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace outrider::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kHalfPanel = kPanelOutputs / 2;
constexpr size_t kTileRows = kHas32Registers ? 8 : 6;
// Inputs in a slice of a panel, which stays in the first-level cache while every row passes by.
constexpr size_t kSliceInputs = 128;
constexpr size_t kCacheLine = 64;

// Some rows times one slice of a panel.
template <typename Weight>
struct Tile {
  const Weight* weights;
  size_t inputs;
  const float* in;
  size_t in_stride;
  // [row][kPanelOutputs], added to.
  float* sums;
  // This tile's share of the next slice, to prefetch at an even pace.
  const std::byte* ahead;
  size_t ahead_step;
};

// Widens one input's weights for outputs from `lane` on, and from lane + kHalfPanel on.
template <typename Weight>
HWY_INLINE void Widen(const Weight* weights, size_t lane, Floats& low, Floats& high) {
  if constexpr (std::is_same_v<Weight, hwy::bfloat16_t>) {
    const hn::RebindToUnsigned<FloatTag> words;
    const auto pairs = hn::Load(words, reinterpret_cast<const uint32_t*>(weights) + lane);
    low = hn::BitCast(kFloats, hn::ShiftLeft<16>(pairs));
    high = hn::BitCast(kFloats, hn::And(pairs, hn::Set(words, 0xFFFF0000U)));
  } else if constexpr (std::is_same_v<Weight, hwy::float16_t>) {
    const hn::Rebind<Weight, FloatTag> halves;
    low = hn::PromoteTo(kFloats, hn::Load(halves, weights + lane));
    high = hn::PromoteTo(kFloats, hn::Load(halves, weights + kHalfPanel + lane));
  } else {
    low = hn::Load(kFloats, weights + lane);
    high = hn::Load(kFloats, weights + kHalfPanel + lane);
  }
}

// Keeps kRows × kPairs pairs of vectors in registers, for the outputs from `lane` on.
template <size_t kRows, size_t kPairs, typename Weight>
HWY_INLINE void MultiplyLanes(const Tile<Weight>& tile, size_t lane, const std::byte* ahead,
                              size_t ahead_step) {
  Floats low_sums[kRows][kPairs];
  Floats high_sums[kRows][kPairs];
  OUTRIDER_UNROLL for (size_t row = 0; row < kRows; ++row) {
    OUTRIDER_UNROLL for (size_t pair = 0; pair < kPairs; ++pair) {
      const float* sums = tile.sums + row * kPanelOutputs + lane + pair * kLanes;
      low_sums[row][pair] = hn::Load(kFloats, sums);
      high_sums[row][pair] = hn::Load(kFloats, sums + kHalfPanel);
    }
  }
  for (size_t input = 0; input < tile.inputs; ++input, ahead += ahead_step) {
    __builtin_prefetch(ahead);
    if constexpr (kPanelOutputs * sizeof(Weight) > kCacheLine)
      __builtin_prefetch(ahead + kCacheLine);
    OUTRIDER_UNROLL for (size_t pair = 0; pair < kPairs; ++pair) {
      Floats low;
      Floats high;
      Widen(tile.weights + input * kPanelOutputs, lane + pair * kLanes, low, high);
      OUTRIDER_UNROLL for (size_t row = 0; row < kRows; ++row) {
        const Floats value = Splat(tile.in[row * tile.in_stride + input]);
        low_sums[row][pair] = hn::MulAdd(value, low, low_sums[row][pair]);
        high_sums[row][pair] = hn::MulAdd(value, high, high_sums[row][pair]);
      }
    }
  }
  OUTRIDER_UNROLL for (size_t row = 0; row < kRows; ++row) {
    OUTRIDER_UNROLL for (size_t pair = 0; pair < kPairs; ++pair) {
      float* sums = tile.sums + row * kPanelOutputs + lane + pair * kLanes;
      hn::Store(low_sums[row][pair], kFloats, sums);
      hn::Store(high_sums[row][pair], kFloats, sums + kHalfPanel);
    }
  }
}

// `rows` is at most kRows.
template <size_t kRows, typename Weight>
void MultiplyTile(const Tile<Weight>& tile, size_t rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return MultiplyTile<kRows - 1>(tile, rows);
  }
  // Few rows need more vectors each, to hide the latency of a multiply-add.
  constexpr size_t kPairs = kRows <= 2 && kLanes < kHalfPanel ? 2 : 1;
  constexpr size_t kPasses = kHalfPanel / (kPairs * kLanes);
  const size_t step = CeilDiv(tile.ahead_step, kPasses);
  for (size_t pass = 0; pass < kPasses; ++pass) {
    MultiplyLanes<kRows, kPairs>(tile, pass * kPairs * kLanes,
                                 tile.ahead + pass * step * tile.inputs, step);
  }
}

// Adds in × panel to `sums`, in tiles of nearly equal height.
template <typename Weight>
void MultiplyPanel(const Weight* panel, const Matrix& in, float* sums) {
  const size_t rows = in.rows;
  const size_t inputs = in.columns;
  const size_t tiles = CeilDiv(rows, kTileRows);
  const size_t height = CeilDiv(rows, tiles);
  const size_t ahead_step = CeilDiv(kPanelOutputs * sizeof(Weight), tiles);
  for (size_t input = 0; input < inputs; input += kSliceInputs) {
    const Weight* slice = panel + input * kPanelOutputs;
    const size_t count = std::min(kSliceInputs, inputs - input);
    const auto* ahead = reinterpret_cast<const std::byte*>(slice + kSliceInputs * kPanelOutputs);
    for (size_t row = 0; row < rows; row += height, ahead += ahead_step * count) {
      const Tile<Weight> tile{slice,
                              count,
                              in.Row<float>(row) + input,
                              static_cast<size_t>(in.stride),
                              sums + row * kPanelOutputs,
                              ahead,
                              ahead_step};
      MultiplyTile<kTileRows>(tile, std::min(height, rows - row));
    }
  }
}

template <typename Weight>
void MultiplyPanelsOf(const PackedWeights& weights, size_t begin, size_t end, const Matrix& in,
                      const Matrix& out) {
  HWY_ALIGN float sums[kBlockRows][kPanelOutputs];
  for (size_t panel = begin; panel < end; ++panel) {
    const size_t first = panel * kPanelOutputs;
    std::memset(sums, 0, in.rows * sizeof(sums[0]));
    MultiplyPanel(reinterpret_cast<const Weight*>(weights.data) + first * weights.inputs, in,
                  sums[0]);
    const size_t count = std::min(kPanelOutputs, weights.outputs - first);
    for (int row = 0; row < in.rows; ++row) {
      for (size_t i = 0; i < count; i += kLanes) {
        StoreUpTo(hn::Load(kFloats, sums[row] + i), out.Row<float>(row) + first + i, count - i);
      }
    }
  }
}

}  // namespace

void MultiplyPanels(const PackedWeights& weights, size_t begin, size_t end, const Matrix& in,
                    const Matrix& out) {
  if (weights.type == DType::kBFloat16) {
    MultiplyPanelsOf<hwy::bfloat16_t>(weights, begin, end, in, out);
  } else if (weights.type == DType::kFloat16) {
    MultiplyPanelsOf<hwy::float16_t>(weights, begin, end, in, out);
  } else {
    MultiplyPanelsOf<float>(weights, begin, end, in, out);
  }
}

}  // namespace outrider::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace outrider::cpu {

HWY_EXPORT(MultiplyPanels);
void MultiplyPanels(const PackedWeights& weights, size_t begin, size_t end, const Matrix& in,
                    const Matrix& out) {
  HWY_DYNAMIC_DISPATCH(MultiplyPanels)(weights, begin, end, in, out);
}

}  // namespace outrider::cpu
#endif
