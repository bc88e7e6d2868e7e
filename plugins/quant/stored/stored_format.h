#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "stored/scheme.h"

namespace outrider::quant {

// What a checkpoint's quantization_config says.
struct StoredFormat {
  // Throws Error, naming the key, for what is malformed or not supported.
  explicit StoredFormat(std::string_view text);

  // Throws Error unless --quantization with this method may name the checkpoint.
  void RequireMethod(const std::string& wanted) const;

  std::optional<Scheme> SchemeOf(const std::string& module) const;
  // For a module whose weights are known to be FP8, whatever a list of unquantized ones says.
  std::optional<Scheme> Fp8SchemeOf(const std::string& module) const;
  // Whether groups may be scattered over the inputs.
  bool Reorders() const;

  // "awq", "gptq", "compressed-tensors", "fp8", "modelopt" or "mxfp4".
  std::string method;
  Rules rules;
};

}  // namespace outrider::quant
