#include "runtime/cpu/logit_kernels.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/logit_kernels.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace outrider::cpu::HWY_NAMESPACE {

TokenId ScaleLogits(std::span<float> logits, const SamplingSettings& settings) {
  const bool greedy = settings.Greedy();
  const Floats temperature = Splat(settings.temperature);
  Floats highest = Splat(-INFINITY);
  for (size_t i = 0; i < logits.size(); i += kLanes) {
    const size_t left = logits.size() - i;
    Floats values = LoadUpTo(&logits[i], left, -INFINITY);
    if (!greedy) values = hn::Div(values, temperature);
    values = hn::IfThenElse(hn::IsNaN(values), Splat(-INFINITY), values);
    StoreUpTo(values, &logits[i], left);
    highest = hn::Max(highest, values);
  }
  highest = hn::MaxOfLanes(kFloats, highest);
  for (size_t i = 0; i < logits.size(); i += kLanes) {
    const Floats values = LoadUpTo(&logits[i], logits.size() - i, NAN);
    const intptr_t lane = hn::FindFirstTrue(kFloats, hn::Eq(values, highest));
    if (lane >= 0) return static_cast<TokenId>(i + lane);
  }
  return 0;
}

double SumOfExponentials(std::span<const float> logits, float best) {
  // One long float sum would lose a vocabulary's tail beside its best token.
  constexpr size_t kBlock = 32 * kLanes;
  double total = 0;
  for (size_t first = 0; first < logits.size(); first += kBlock) {
    Floats sum = Splat(0);
    for (size_t i = first; i < std::min(first + kBlock, logits.size()); i += kLanes) {
      const Floats values = LoadUpTo(&logits[i], logits.size() - i, -INFINITY);
      sum = hn::Add(sum, hn::Exp(kFloats, hn::Sub(values, Splat(best))));
    }
    total += SumOf(sum);
  }
  return total;
}

void WriteProbabilities(std::span<const float> logits, float log_total, float* out) {
  for (size_t i = 0; i < logits.size(); i += kLanes) {
    const size_t left = logits.size() - i;
    const Floats values = LoadUpTo(&logits[i], left, -INFINITY);
    // Spelled out, since an infinite logit less an infinite total is NaN.
    const Floats exponents =
        hn::IfThenZeroElse(hn::Eq(values, Splat(log_total)), hn::Sub(values, Splat(log_total)));
    const auto dropped = hn::Eq(values, Splat(-INFINITY));
    StoreUpTo(hn::IfThenZeroElse(dropped, hn::Exp(kFloats, exponents)), out + i, left);
  }
}

}  // namespace outrider::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace outrider::cpu {

HWY_EXPORT(ScaleLogits);
TokenId ScaleLogits(std::span<float> logits, const SamplingSettings& settings) {
  return HWY_DYNAMIC_DISPATCH(ScaleLogits)(logits, settings);
}

HWY_EXPORT(SumOfExponentials);
double SumOfExponentials(std::span<const float> logits, float best) {
  return HWY_DYNAMIC_DISPATCH(SumOfExponentials)(logits, best);
}

HWY_EXPORT(WriteProbabilities);
void WriteProbabilities(std::span<const float> logits, float log_total, float* out) {
  HWY_DYNAMIC_DISPATCH(WriteProbabilities)(logits, log_total, out);
}

}  // namespace outrider::cpu
#endif
