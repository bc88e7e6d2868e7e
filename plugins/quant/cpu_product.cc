#include "cpu_product.h"

#include <algorithm>
#include <array>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_product.cc"
#include <hwy/foreach_target.h>
// It must follow foreach_target.h.
#include <hwy/highway.h>

#define OUTRIDER_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace outrider::quant::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Ints = hn::Vec<hn::ScalableTag<int32_t>>;
constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<int32_t> kInts;
constexpr size_t kLanes = hn::MaxLanes(kFloats);

constexpr size_t kPanel = CpuLayout::kPanelOutputs;
constexpr int kTileRows = 6;
// A slice of a panel is decoded once, and stays in the first-level cache while every row passes by.
constexpr int kSliceInputs = 2 * kLeastGroup;
constexpr size_t kPrefetchWords = 512;
using Slice = float[kSliceInputs][kPanel];

template <float (*kValue)(int)>
HWY_INLINE Floats LookUp(Ints codes) {
  HWY_ALIGN_MAX static constexpr std::array<float, 16> kTable = [] {
    std::array<float, 16> table = {};
    for (int code = 0; code < 16; ++code) table[code] = kValue(code);
    return table;
  }();
#if HWY_TARGET == HWY_AVX3
  return hn::TableLookupLanes(hn::Load(kFloats, kTable.data()), hn::IndicesFromVec(kFloats, codes));
#elif HWY_TARGET == HWY_AVX2
  const auto places = hn::IndicesFromVec(kFloats, hn::And(codes, hn::Set(kInts, 7)));
  return hn::IfThenElse(hn::RebindMask(kFloats, hn::Gt(codes, hn::Set(kInts, 7))),
                        hn::TableLookupLanes(hn::Load(kFloats, &kTable[8]), places),
                        hn::TableLookupLanes(hn::Load(kFloats, kTable.data()), places));
#else
  return hn::GatherIndex(kFloats, kTable.data(), codes);
#endif
}

// As FromE4m3, but with no subnormal float on the way, which some processors take long over.
HWY_INLINE Floats DecodeE4m3(Ints codes) {
  const Ints size = hn::ShiftLeft<20>(hn::And(codes, hn::Set(kInts, 0x7F)));
  const Floats normal = hn::BitCast(kFloats, hn::Add(size, hn::Set(kInts, 120 << 23)));
  // This is the lesser just where the exponent is 0, and then drops the leading 1.
  const Floats subnormal = hn::MulSub(normal, hn::Set(kFloats, 2), hn::Set(kFloats, 0x1p-6F));
  return hn::CopySignToAbs(hn::Min(normal, subnormal),
                           hn::BitCast(kFloats, hn::ShiftLeft<24>(codes)));
}

template <Coding kCoding>
HWY_INLINE Floats DecodeCodes(Ints codes, Floats scale, Floats offset) {
  if constexpr (kCoding == Coding::kFp8) return hn::Mul(DecodeE4m3(codes), scale);
  if constexpr (kCoding == Coding::kNf4) return hn::Mul(LookUp<Nf4Value>(codes), scale);
  if constexpr (IsFp4(kCoding)) return hn::Mul(LookUp<Fp4Value>(codes), scale);
  return hn::MulSub(hn::ConvertTo(kFloats, codes), scale, offset);
}

// Decodes one word of each of a panel's outputs.
template <Coding kCoding>
HWY_INLINE void DecodeWords(const int32_t* words, const int32_t* scales, float (*to)[kPanel]) {
  constexpr int kBits = BitsOf(kCoding);
  for (size_t lane = 0; lane < kPanel; lane += kLanes) {
    __builtin_prefetch(words + lane + kPrefetchWords);
    const Ints packed = hn::Load(kInts, scales + lane);
    const Ints zero_bits = hn::Set(kInts, ZeroPointBits(kCoding));
    const Floats scale = hn::BitCast(kFloats, hn::AndNot(zero_bits, packed));
    const Floats offset = hn::Mul(hn::ConvertTo(kFloats, hn::And(packed, zero_bits)), scale);
    Ints word = hn::Load(kInts, words + lane);
    OUTRIDER_UNROLL for (int input = 0; input < 32 / kBits; ++input) {
      const Ints codes = hn::And(word, hn::Set(kInts, (1 << kBits) - 1));
      hn::Store(DecodeCodes<kCoding>(codes, scale, offset), kFloats, to[input] + lane);
      word = hn::ShiftRight<kBits>(word);
    }
  }
}

// Adds in × slice to `sums`. `in` has at most kRows rows.
template <int kRows>
void MultiplyTile(const Slice& slice, const Matrix& in, float (*sums)[kPanel]) {
  if constexpr (kRows > 1) {
    if (in.rows < kRows) return MultiplyTile<kRows - 1>(slice, in, sums);
  }
  // Few rows need more vectors each, to hide the latency of a multiply-add.
  constexpr size_t kVectors = std::min<size_t>(kRows <= 2 ? 4 : 2, kPanel / kLanes);
  for (size_t lane = 0; lane < kPanel; lane += kVectors * kLanes) {
    Floats tile[kVectors][kRows];
    OUTRIDER_UNROLL for (size_t i = 0; i < kVectors * kRows; ++i) {
      tile[i / kRows][i % kRows] = hn::Load(kFloats, sums[i % kRows] + lane + i / kRows * kLanes);
    }
    for (int input = 0; input < in.columns; ++input) {
      OUTRIDER_UNROLL for (int row = 0; row < kRows; ++row) {
        const Floats value = hn::Set(kFloats, in.Row<float>(row)[input]);
        OUTRIDER_UNROLL for (size_t i = 0; i < kVectors; ++i) {
          tile[i][row] =
              hn::MulAdd(value, hn::Load(kFloats, slice[input] + lane + i * kLanes), tile[i][row]);
        }
      }
    }
    OUTRIDER_UNROLL for (size_t i = 0; i < kVectors * kRows; ++i) {
      hn::Store(tile[i / kRows][i % kRows], kFloats, sums[i % kRows] + lane + i / kRows * kLanes);
    }
  }
}

template <Coding kCoding>
void MultiplyPanelOf(const CpuLayout& layout, const int32_t* weights, int panel, const Matrix& in,
                     const Matrix& out) {
  constexpr int kPerWord = 32 / BitsOf(kCoding);
  HWY_ALIGN Slice slice;
  HWY_ALIGN float sums[CpuLayout::kBlockRows][kPanel];
  std::memset(sums, 0, in.rows * sizeof(sums[0]));
  const int32_t* words = weights + layout.CodesAt(panel);
  const int32_t* scales = weights + layout.ScalesAt(panel);
  for (int first = 0; first < layout.inputs; first += kSliceInputs) {
    const int count = std::min(kSliceInputs, layout.inputs - first);
    __builtin_prefetch(scales + ((first >> layout.span_shift) + 4) * kPanel);
    for (int input = 0; input < count; input += kPerWord, words += kPanel) {
      DecodeWords<kCoding>(words, scales + ((first + input) >> layout.span_shift) * kPanel,
                           slice + input);
    }
    for (int row = 0; row < in.rows; row += kTileRows) {
      MultiplyTile<kTileRows>(
          slice, in.Rows(row, std::min(kTileRows, in.rows - row)).Columns(first, count),
          sums + row);
    }
  }
  const size_t first_output = panel * kPanel;
  for (int row = 0; row < in.rows; ++row) {
    std::copy_n(sums[row], std::min(kPanel, layout.outputs - first_output),
                out.Row<float>(row) + first_output);
  }
}

}  // namespace

void MultiplyPanel(const CpuLayout& layout, const uint32_t* weights, int panel, const Matrix& in,
                   const Matrix& out) {
  auto multiply = MultiplyPanelOf<Coding::kInt4>;
  if (layout.coding == Coding::kInt8) multiply = MultiplyPanelOf<Coding::kInt8>;
  if (layout.coding == Coding::kNf4) multiply = MultiplyPanelOf<Coding::kNf4>;
  if (layout.coding == Coding::kFp8) multiply = MultiplyPanelOf<Coding::kFp8>;
  if (IsFp4(layout.coding)) multiply = MultiplyPanelOf<Coding::kMxFp4>;
  multiply(layout, reinterpret_cast<const int32_t*>(weights), panel, in, out);
}

}  // namespace outrider::quant::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace outrider::quant {

HWY_EXPORT(MultiplyPanel);
void MultiplyPanel(const CpuLayout& layout, const uint32_t* weights, int panel, const Matrix& in,
                   const Matrix& out) {
  HWY_DYNAMIC_DISPATCH(MultiplyPanel)(layout, weights, panel, in, out);
}

}  // namespace outrider::quant
#endif
