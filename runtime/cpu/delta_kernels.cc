#include "runtime/cpu/delta_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/delta_kernels.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace outrider::cpu::HWY_NAMESPACE {

float Dot(const float* first, const float* second, size_t size) {
  Floats sums = Splat(0);
  for (size_t i = 0; i < size; i += kLanes) {
    sums = hn::MulAdd(LoadUpTo(first + i, size - i), LoadUpTo(second + i, size - i), sums);
  }
  return SumOf(sums);
}

void StepTile(const TileStep& step, float* tile) {
  constexpr size_t kVectors = kTileColumns / kLanes;
  const float* query = step.query != nullptr ? step.query : step.key;
  Floats by_key[kVectors];
  Floats by_query[kVectors];
  OUTRIDER_UNROLL
  for (size_t v = 0; v < kVectors; ++v) by_key[v] = by_query[v] = Splat(0);
  for (size_t i = 0; i < static_cast<size_t>(step.key_dim); ++i) {
    OUTRIDER_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      const Floats held = hn::LoadU(kFloats, tile + i * kTileColumns + v * kLanes);
      by_key[v] = hn::MulAdd(held, Splat(step.key[i]), by_key[v]);
      by_query[v] = hn::MulAdd(held, Splat(query[i]), by_query[v]);
    }
  }

  const Floats decay = Splat(step.gates.decay);
  const Floats overlap = Splat(Dot(step.key, query, step.key_dim));
  Floats changes[kVectors];
  OUTRIDER_UNROLL
  for (size_t v = 0; v < kVectors; ++v) {
    const Floats values = hn::LoadU(kFloats, step.values + v * kLanes);
    changes[v] = hn::Mul(Splat(step.gates.rate), hn::NegMulAdd(decay, by_key[v], values));
    if (step.query == nullptr) continue;
    hn::StoreU(hn::MulAdd(overlap, changes[v], hn::Mul(decay, by_query[v])), kFloats,
               step.results + v * kLanes);
  }
  for (size_t i = 0; i < static_cast<size_t>(step.key_dim); ++i) {
    OUTRIDER_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      float* at = tile + i * kTileColumns + v * kLanes;
      const Floats decayed = hn::Mul(decay, hn::LoadU(kFloats, at));
      hn::StoreU(hn::MulAdd(Splat(step.key[i]), changes[v], decayed), kFloats, at);
    }
  }
}

}  // namespace outrider::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace outrider::cpu {

HWY_EXPORT(Dot);
float Dot(const float* first, const float* second, size_t size) {
  return HWY_DYNAMIC_DISPATCH(Dot)(first, second, size);
}

HWY_EXPORT(StepTile);
void StepTile(const TileStep& step, float* tile) { HWY_DYNAMIC_DISPATCH(StepTile)(step, tile); }

}  // namespace outrider::cpu
#endif
