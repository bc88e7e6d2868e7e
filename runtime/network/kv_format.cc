#include "runtime/network/kv_format.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "kernel_parts/stored_floats.h"
#include "outrider/error.h"

namespace outrider::nn {
namespace {

float KvScaleIn(const StoredTensor& tensor) {
  const auto refusal = [&](const std::string& fault) {
    return Error(fmt::format(
        "tensor {} {}, but the scale of an FP8 KV cache must be one positive finite number; a "
        "16-bit --kv-cache-dtype does not read it",
        tensor.name, fault));
  };
  if (tensor.Elements() != 1) {
    throw refusal(fmt::format("has the shape [{}]", fmt::join(tensor.shape, ", ")));
  }
  if (tensor.type != DType::kFloat32 && tensor.type != DType::kFloat16 &&
      tensor.type != DType::kBFloat16) {
    throw refusal("is not of type float32, float16 or bfloat16");
  }
  const float scale = FloatAt(tensor, 0);
  if (!std::isnormal(scale) || scale < 0) throw refusal(fmt::format("holds {}", scale));
  return scale;
}

// `part` is 'k' or 'v'.
std::optional<float> FindKvScale(const Checkpoint& checkpoint, const std::string& module,
                                 char part) {
  // Each tool that writes them has its own name.
  for (const char* pattern : {"{0}.{1}_scale", "{0}.{1}_proj.{1}_scale", "{0}.qkv_proj.{1}_scale",
                              "{0}.attn.{1}_scale", "{0}.{1}_proj.output_scale", "{0}.kv_scale"}) {
    const std::string name = fmt::format(fmt::runtime(pattern), module, part);
    if (checkpoint.Has(name)) return KvScaleIn(checkpoint.Get(name));
  }
  return std::nullopt;
}

}  // namespace

bool KvFormat::IsFp8(int layer, int window) const {
  return fp8 && !(skips_windows && window > 0) && std::ranges::count(skipped_layers, layer) == 0;
}

KvScales ReadKvScales(const Checkpoint& checkpoint, const std::string& module) {
  const float key = FindKvScale(checkpoint, module, 'k').value_or(1);
  // As in vLLM, a key's scale that stands alone serves both.
  return {key, FindKvScale(checkpoint, module, 'v').value_or(key)};
}

}  // namespace outrider::nn
