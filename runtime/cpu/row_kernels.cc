#include "runtime/cpu/row_kernels.h"

#include <cmath>

#include "kernel_parts/gelu.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/row_kernels.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace outrider::cpu::HWY_NAMESPACE {

const char* InstructionSet() {
#if HWY_TARGET == HWY_AVX3
  return "AVX-512";
#elif HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  return "portable";
#else
  return hwy::TargetName(HWY_TARGET);
#endif
}

void AddTo(float* row, const float* addend, size_t size) {
  for (size_t i = 0; i < size; i += kLanes) {
    const size_t left = size - i;
    StoreUpTo(hn::Add(LoadUpTo(row + i, left), LoadUpTo(addend + i, left)), row + i, left);
  }
}

void Normalize(const float* in, const float* weight, float epsilon, float* out, size_t size) {
  Floats squares = Splat(0);
  for (size_t i = 0; i < size; i += kLanes) {
    const Floats values = LoadUpTo(in + i, size - i);
    squares = hn::MulAdd(values, values, squares);
  }
  const float rms = std::sqrt(SumOf(squares) / static_cast<float>(size) + epsilon);
  // An overflow must show, and dividing by it would give plausible zeros.
  const Floats scale = Splat(std::isinf(rms) ? NAN : 1 / rms);
  for (size_t i = 0; i < size; i += kLanes) {
    const size_t left = size - i;
    const Floats scaled = hn::Mul(LoadUpTo(in + i, left), scale);
    StoreUpTo(hn::Mul(scaled, LoadUpTo(weight + i, left)), out + i, left);
  }
}

// out = gate × sigmoid(argument_of(gate)) × up.
template <typename Argument>
HWY_INLINE void GateBySigmoid(const float* gate, const float* up, float* out, size_t size,
                              const Argument& argument_of) {
  // Already infinite as a float, and within the range that hn::Exp accepts.
  const Floats highest_exponent = Splat(100);
  for (size_t i = 0; i < size; i += kLanes) {
    const size_t left = size - i;
    const Floats gates = LoadUpTo(gate + i, left);
    const Floats decay = hn::Exp(kFloats, hn::Min(hn::Neg(argument_of(gates)), highest_exponent));
    const Floats activated = hn::Div(gates, hn::Add(Splat(1), decay));
    StoreUpTo(hn::Mul(activated, LoadUpTo(up + i, left)), out + i, left);
  }
}

void GateBySilu(const float* gate, const float* up, float* out, size_t size) {
  GateBySigmoid(gate, up, out, size, [](Floats x) HWY_ATTR { return x; });
}

void GateByGelu(const float* gate, const float* up, float* out, size_t size) {
  GateBySigmoid(gate, up, out, size, [](Floats x) HWY_ATTR {
    return hn::Mul(x, hn::MulAdd(hn::Mul(x, x), Splat(kGeluCubic), Splat(kGeluLinear)));
  });
}

void ScaleAndAdd(const float* in, float factor, const float* addend, float* out, size_t size) {
  for (size_t i = 0; i < size; i += kLanes) {
    const size_t left = size - i;
    const Floats added = addend != nullptr ? LoadUpTo(addend + i, left) : Splat(0);
    StoreUpTo(hn::MulAdd(LoadUpTo(in + i, left), Splat(factor), added), out + i, left);
  }
}

void Rotate(float* head, const float* turns, size_t size) {
  const size_t half = size / 2;
  for (size_t i = 0; i < half; i += kLanes) {
    const size_t left = half - i;
    const Floats cosine = LoadUpTo(turns + i, left);
    const Floats sine = LoadUpTo(turns + half + i, left);
    const Floats low = LoadUpTo(head + i, left);
    const Floats high = LoadUpTo(head + half + i, left);
    StoreUpTo(hn::NegMulAdd(high, sine, hn::Mul(low, cosine)), head + i, left);
    StoreUpTo(hn::MulAdd(low, sine, hn::Mul(high, cosine)), head + half + i, left);
  }
}

}  // namespace outrider::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace outrider::cpu {

HWY_EXPORT(InstructionSet);
const char* InstructionSet() { return HWY_DYNAMIC_DISPATCH(InstructionSet)(); }

HWY_EXPORT(AddTo);
void AddTo(float* row, const float* addend, size_t size) {
  HWY_DYNAMIC_DISPATCH(AddTo)(row, addend, size);
}

HWY_EXPORT(Normalize);
void Normalize(const float* in, const float* weight, float epsilon, float* out, size_t size) {
  HWY_DYNAMIC_DISPATCH(Normalize)(in, weight, epsilon, out, size);
}

HWY_EXPORT(GateBySilu);
void GateBySilu(const float* gate, const float* up, float* out, size_t size) {
  HWY_DYNAMIC_DISPATCH(GateBySilu)(gate, up, out, size);
}

HWY_EXPORT(GateByGelu);
void GateByGelu(const float* gate, const float* up, float* out, size_t size) {
  HWY_DYNAMIC_DISPATCH(GateByGelu)(gate, up, out, size);
}

HWY_EXPORT(ScaleAndAdd);
void ScaleAndAdd(const float* in, float factor, const float* addend, float* out, size_t size) {
  HWY_DYNAMIC_DISPATCH(ScaleAndAdd)(in, factor, addend, out, size);
}

HWY_EXPORT(Rotate);
void Rotate(float* head, const float* turns, size_t size) {
  HWY_DYNAMIC_DISPATCH(Rotate)(head, turns, size);
}

}  // namespace outrider::cpu
#endif
