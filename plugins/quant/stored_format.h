#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "format.h"

namespace outrider::quant {

// How one module's tensors are laid out.
struct Scheme {
  enum class Packing { kAwq, kGptq, kGptqV2, kCompressedWords, kCompressedBytes };

  Packing packing = Packing::kAwq;
  Grouping grouping;
  // For compressed-tensors. The others always store zero points, and a scale for each output.
  bool has_zeros = true;
  bool one_scale = false;
  // Whether groups are scattered over the inputs, so that a tensor must tell how.
  bool scattered = false;
};

// What a checkpoint's quantization_config says.
struct StoredFormat {
  // For the modules whose names it matches.
  struct Rule {
    std::function<bool(const std::string& name)> matches;
    // Absent if they are not quantized.
    std::optional<Scheme> scheme;
  };

  // Throws Error, naming the key, for what is malformed or not supported.
  explicit StoredFormat(std::string_view text);

  std::optional<Scheme> SchemeOf(const std::string& module) const;

  // "awq", "gptq" or "compressed-tensors".
  std::string method;
  // The first that matches applies.
  std::vector<Rule> rules;
  // Whether groups may be scattered over the inputs.
  bool reorders = false;
};

}  // namespace outrider::quant
