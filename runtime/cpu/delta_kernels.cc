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

// Of kLanes columns. The sum has several chains, whose steps would otherwise wait for each other.
HWY_INLINE Floats MultiplyColumns(const float* columns, const float* by, size_t key_dim) {
  constexpr size_t kChains = 8;
  Floats chains[kChains];
  OUTRIDER_UNROLL
  for (Floats& chain : chains) chain = Splat(0);
  for (size_t first = 0; first < key_dim; first += kChains) {
    OUTRIDER_UNROLL
    for (size_t i = 0; i < kChains; ++i) {
      const Floats held = hn::LoadU(kFloats, columns + (first + i) * kTileColumns);
      chains[i] = hn::MulAdd(held, Splat(by[first + i]), chains[i]);
    }
  }
  OUTRIDER_UNROLL
  for (size_t i = 1; i < kChains; ++i) chains[0] = hn::Add(chains[0], chains[i]);
  return chains[0];
}

void StepTile(const TileStep& step, float* tile) {
  const auto key_dim = static_cast<size_t>(step.key_dim);
  const float* key = step.key;
  const Floats decay = Splat(step.gates.decay);
  for (size_t first = 0; first < kTileColumns; first += kLanes) {
    float* columns = tile + first;
    const Floats values = hn::LoadU(kFloats, step.values + first);
    const Floats change =
        hn::Mul(Splat(step.gates.rate),
                hn::NegMulAdd(decay, MultiplyColumns(columns, key, key_dim), values));
    for (size_t i = 0; i < key_dim; ++i) {
      float* at = columns + i * kTileColumns;
      const Floats decayed = hn::Mul(decay, hn::LoadU(kFloats, at));
      hn::StoreU(hn::MulAdd(Splat(key[i]), change, decayed), kFloats, at);
    }
    if (step.query != nullptr)
      hn::StoreU(MultiplyColumns(columns, step.query, key_dim), kFloats, step.results + first);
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
