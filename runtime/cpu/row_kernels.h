// Vector code for one row of `size` floats, on the calling thread.
#pragma once

#include <cstddef>

namespace outrider::cpu {

// The instruction set that the kernels run on, such as "AVX2".
const char* InstructionSet();

void AddTo(float* row, const float* addend, size_t size);

// out = in / rms(in) × weight. `out` may be `in`.
void Normalize(const float* in, const float* weight, float epsilon, float* out, size_t size);

// out = silu(gate) × up.
void GateBySilu(const float* gate, const float* up, float* out, size_t size);
// The same with GELU, in its tanh form.
void GateByGelu(const float* gate, const float* up, float* out, size_t size);

// out = in × factor + addend, which may be null. `out` may be either.
void ScaleAndAdd(const float* in, float factor, const float* addend, float* out, size_t size);

// Turns element i with element i + size / 2. `turns` holds size / 2 cosines, then as many sines.
void Rotate(float* head, const float* turns, size_t size);

}  // namespace outrider::cpu
