// Reads a checkpoint's float tensors on the host.
#pragma once

#include <cmath>
#include <cstring>
#include <sstream>

#include "kernel_parts/float_formats.h"
#include "outrider/checkpoint.h"
#include "outrider/error.h"

namespace outrider {

// Element `index` of a float tensor, in row-major order.
inline float FloatAt(const StoredTensor& tensor, int64_t index) {
  if (tensor.dummy) return tensor.dummy->At(index);
  const std::byte* element = tensor.bytes.data() + index * SizeOf(tensor.type);
  if (tensor.type == DType::kFloat32) {
    float value = 0;
    std::memcpy(&value, element, sizeof(value));
    return value;
  }
  uint16_t bits = 0;
  std::memcpy(&bits, element, sizeof(bits));
  return tensor.type == DType::kBFloat16 ? FromBFloat16(bits) : FromFloat16(bits);
}

// Throws Error, naming a float tensor, unless it stays finite as `type`. It takes one element at a
// time, so a large tensor comes here only once its device has found a fault.
inline void RequireFinite(const StoredTensor& tensor, DType type) {
  if (tensor.dummy) return;
  for (int64_t i = 0, count = tensor.Elements(); i < count; ++i) {
    const float value = FloatAt(tensor, i);
    if (IsFiniteAs(type, value)) continue;
    std::ostringstream message;
    message << "tensor " << tensor.name << " holds ";
    if (!std::isfinite(value)) {
      message << (std::isnan(value) ? "NaN" : "infinity") << ", so its checkpoint is damaged";
    } else if (type == DType::kFloat16) {
      message << value << ", which overflows float16: use --dtype bfloat16";
    } else {
      message << value << ", which overflows bfloat16";
    }
    throw Error(message.str());
  }
}

}  // namespace outrider
