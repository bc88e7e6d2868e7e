#include "runtime/cpu/attention_kernels.h"

#include <algorithm>
#include <bit>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/attention_kernels.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace outrider::cpu::HWY_NAMESPACE {
namespace {

using LaneMask = hn::Mask<FloatTag>;

constexpr uint32_t kAllLanes = (1U << kLanes) - 1;
constexpr size_t kTileHeads = 4;
constexpr size_t kMaxTileVectors = 4;

constexpr size_t TileVectors(size_t heads) {
  return kHas32Registers || heads <= 2 ? kMaxTileVectors : 2;
}

// A segment's scores for one head, with room for a whole vector after the last.
using Scores = float[kSegmentKeys + kLanes];

// Elements to read, and those to prefetch meanwhile.
template <typename Element>
struct Source {
  const Element* data;
  const Element* ahead;
};

// Where a segment's keys and values lie.
template <typename Element>
struct Sources {
  // A strip is one vector's worth of a page's keys, and a bit for each that is seen.
  struct Strip {
    Source<Element> keys;
    uint32_t seen;
  };

  explicit Sources(const Segment& segment) {
    size_t strips_found = 0;
    size_t values_found = 0;
    for (const SeenPage page : segment.pages) {
      const auto* data = static_cast<const Element*>(page.data);
      const auto at = [&](size_t i) { return Source<Element>{data + i, data + page.ahead + i}; };
      for (size_t token = 0; token < kPageTokens; token += kLanes) {
        const uint32_t seen = page.tokens >> token & kAllLanes;
        if (seen != 0) strips[strips_found++] = {at(token), seen};
      }
      for (uint32_t rest = page.tokens; rest != 0; rest &= rest - 1) {
        values[values_found++] = at((kPageTokens + std::countr_zero(rest)) * segment.head_dim);
      }
    }
    std::fill_n(strips + strips_found, kMaxTileVectors, Strip{strips[0].keys, 0});
    strip_count = strips_found;
    count = values_found;
  }

  // Empty strips follow the last, to fill a tile.
  Strip strips[size_t{kMaxSegmentPages} * kPageTokens / kLanes + kMaxTileVectors];
  size_t strip_count;
  Source<Element> values[kSegmentKeys];
  size_t count;
};

// The address of vector `v` of a tile, with one prefetch for each cache line of floats.
template <typename Element>
HWY_INLINE const Element* Visit(const Source<Element>& source, size_t offset, size_t v) {
  constexpr size_t kLineFloats = 16;
  if (v * kLanes % kLineFloats == 0) __builtin_prefetch(source.ahead + offset);
  return source.data + offset;
}

HWY_INLINE Floats LoadLanes(LaneMask mask, const float* from) {
  return hn::MaskedLoad(mask, kFloats, from);
}

// As FromE4m3, but with no subnormal float on the way, which some CPUs multiply slowly. It needs no
// mask, since the sums of the other lanes are dropped.
HWY_INLINE Floats LoadLanes(LaneMask /*mask*/, const uint8_t* from) {
  const hn::RebindToSigned<FloatTag> ints;
  const auto code = hn::PromoteTo(ints, hn::LoadU(hn::Rebind<uint8_t, FloatTag>(), from));
  const auto size = hn::And(code, hn::Set(ints, 0x7F));
  const Floats as_normal =
      hn::BitCast(kFloats, hn::Add(hn::ShiftLeft<20>(size), hn::Set(ints, 120 << 23)));
  const Floats as_subnormal = hn::MulAdd(as_normal, Splat(2), Splat(-0x1p-6F));
  const auto nan = hn::VecFromMask(ints, hn::Eq(size, hn::Set(ints, 0x7F)));
  const auto sign = hn::ShiftLeft<24>(hn::Xor(code, size));
  return hn::Or(hn::Min(as_normal, as_subnormal), hn::BitCast(kFloats, hn::Or(sign, nan)));
}

HWY_INLINE LaneMask MaskOfBits(uint32_t bits) {
  const uint8_t bytes[8] = {static_cast<uint8_t>(bits), static_cast<uint8_t>(bits >> 8)};
  return hn::LoadMaskBits(kFloats, bytes);
}

// As hn::CompressStore, which for AVX2 copies a large table on every call.
HWY_INLINE void StoreSeen(Floats values, uint32_t seen, float* to) {
  hn::StoreU(values, kFloats, to);
  if (HWY_LIKELY(seen == kAllLanes)) return;
  for (size_t i = 0; seen != 0; ++i, seen &= seen - 1) to[i] = to[std::countr_zero(seen)];
}

// sums[head][v] = Σ factors[head × stride + step] × the lanes masks[v] at address(step, v).
template <size_t kHeads, size_t kVectors, typename Address>
HWY_INLINE void SumProducts(const float* factors, size_t stride, size_t steps,
                            const LaneMask (&masks)[kVectors], const Address& address,
                            Floats (&sums)[kHeads][kVectors]) {
  OUTRIDER_UNROLL for (size_t head = 0; head < kHeads; ++head) {
    OUTRIDER_UNROLL for (size_t v = 0; v < kVectors; ++v) sums[head][v] = Splat(0);
  }
  for (size_t step = 0; step < steps; ++step) {
    OUTRIDER_UNROLL for (size_t v = 0; v < kVectors; ++v) {
      const Floats loaded = LoadLanes(masks[v], address(step, v));
      OUTRIDER_UNROLL for (size_t head = 0; head < kHeads; ++head) {
        sums[head][v] = hn::MulAdd(Splat(factors[head * stride + step]), loaded, sums[head][v]);
      }
    }
  }
}

template <size_t kHeads, typename Element>
void ScoreKeys(const Sources<Element>& sources, const float* queries, size_t stride,
               size_t head_dim, float scale, Scores* scores) {
  constexpr size_t kVectors = TileVectors(kHeads);
  size_t scored = 0;
  for (size_t first = 0; first < sources.strip_count; first += kVectors) {
    const auto* strips = sources.strips + first;
    LaneMask masks[kVectors];
    OUTRIDER_UNROLL for (size_t v = 0; v < kVectors; ++v) masks[v] = MaskOfBits(strips[v].seen);
    Floats sums[kHeads][kVectors];
    const auto address = [&](size_t step, size_t v) {
      return Visit(strips[v].keys, step * kPageTokens, v);
    };
    SumProducts(queries, stride, head_dim, masks, address, sums);
    OUTRIDER_UNROLL for (size_t v = 0; v < kVectors; ++v) {
      OUTRIDER_UNROLL for (size_t head = 0; head < kHeads; ++head) {
        StoreSeen(hn::Mul(sums[head][v], Splat(scale)), strips[v].seen, scores[head] + scored);
      }
      scored += std::popcount(strips[v].seen);
    }
  }
}

// Turns scores into weights, and writes the highest score and the weights' sum to `totals`.
void Exponentiate(float* scores, size_t count, float* totals) {
  hn::StoreU(Splat(-INFINITY), kFloats, scores + count);
  Floats highest = Splat(-INFINITY);
  for (size_t i = 0; i < count; i += kLanes) {
    highest = hn::Max(highest, hn::Load(kFloats, scores + i));
  }
  highest = hn::MaxOfLanes(kFloats, highest);
  Floats sum = Splat(0);
  for (size_t i = 0; i < count; i += kLanes) {
    const Floats weights = hn::Exp(kFloats, hn::Sub(hn::Load(kFloats, scores + i), highest));
    hn::Store(weights, kFloats, scores + i);
    sum = hn::Add(sum, weights);
  }
  totals[0] = hn::GetLane(highest);
  totals[1] = SumOf(sum);
}

template <size_t kHeads, typename Element>
void SumValues(const Sources<Element>& sources, const Scores* weights, size_t head_dim,
               float* partials) {
  constexpr size_t kVectors = TileVectors(kHeads);
  for (size_t first = 0; first < head_dim; first += kVectors * kLanes) {
    size_t widths[kVectors];
    LaneMask masks[kVectors];
    OUTRIDER_UNROLL for (size_t v = 0; v < kVectors; ++v) {
      widths[v] = std::min(kLanes, head_dim - std::min(head_dim, first + v * kLanes));
      masks[v] = hn::FirstN(kFloats, widths[v]);
    }
    Floats sums[kHeads][kVectors];
    const auto address = [&](size_t key, size_t v) {
      return Visit(sources.values[key], first + v * kLanes, v);
    };
    SumProducts(weights[0], std::size(weights[0]), sources.count, masks, address, sums);
    OUTRIDER_UNROLL for (size_t head = 0; head < kHeads; ++head) {
      float* out = partials + head * PartialFloats(head_dim) + first;
      OUTRIDER_UNROLL for (size_t v = 0; v < kVectors; ++v) {
        StoreUpTo(sums[head][v], out + v * kLanes, widths[v]);
      }
    }
  }
}

// Attends with up to kHeads heads, from `first` on.
template <size_t kHeads, typename Element>
void AttendWithHeads(const Segment& segment, const Sources<Element>& sources, size_t first) {
  if constexpr (kHeads > 1) {
    if (segment.heads - first < kHeads) return AttendWithHeads<kHeads - 1>(segment, sources, first);
  }
  const size_t head_dim = segment.head_dim;
  float* partials = segment.partials + first * PartialFloats(head_dim);
  HWY_ALIGN Scores scores[kHeads];
  ScoreKeys<kHeads>(sources, segment.queries + first * segment.query_stride, segment.query_stride,
                    head_dim, segment.scale, scores);
  for (size_t head = 0; head < kHeads; ++head) {
    Exponentiate(scores[head], sources.count, partials + head * PartialFloats(head_dim) + head_dim);
  }
  SumValues<kHeads>(sources, scores, head_dim, partials);
}

template <typename Element>
void AttendWithAllHeads(const Segment& segment) {
  const Sources<Element> sources(segment);
  for (size_t first = 0; first < segment.heads; first += kTileHeads) {
    AttendWithHeads<kTileHeads>(segment, sources, first);
  }
}

}  // namespace

void AttendToSegment(const Segment& segment) {
  if (segment.fp8) return AttendWithAllHeads<uint8_t>(segment);
  AttendWithAllHeads<float>(segment);
}

void JoinSegments(const float* partials, size_t count, size_t stride, size_t head_dim,
                  float value_scale, float sink, float* out) {
  float highest = -INFINITY;
  for (size_t s = 0; s < count; ++s) highest = std::max(highest, partials[s * stride + head_dim]);
  float total = 0;
  std::fill_n(out, head_dim, 0.0F);
  for (size_t s = 0; s < count; ++s) {
    const float* partial = partials + s * stride;
    const float scale = std::exp(partial[head_dim] - highest);
    total += scale * partial[head_dim + 1];
    for (size_t i = 0; i < head_dim; i += kLanes) {
      const size_t left = head_dim - i;
      const Floats sum =
          hn::MulAdd(Splat(scale), LoadUpTo(partial + i, left), LoadUpTo(out + i, left));
      StoreUpTo(sum, out + i, left);
    }
  }
  total = (total + std::exp(sink - highest)) / value_scale;
  for (size_t i = 0; i < head_dim; i += kLanes) {
    StoreUpTo(hn::Div(LoadUpTo(out + i, head_dim - i), Splat(total)), out + i, head_dim - i);
  }
}

}  // namespace outrider::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace outrider::cpu {

HWY_EXPORT(AttendToSegment);
void AttendToSegment(const Segment& segment) { HWY_DYNAMIC_DISPATCH(AttendToSegment)(segment); }

HWY_EXPORT(JoinSegments);
void JoinSegments(const float* partials, size_t count, size_t stride, size_t head_dim,
                  float value_scale, float sink, float* out) {
  HWY_DYNAMIC_DISPATCH(JoinSegments)(partials, count, stride, head_dim, value_scale, sink, out);
}

}  // namespace outrider::cpu
#endif
