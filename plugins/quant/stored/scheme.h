#pragma once

#include <optional>
#include <vector>

#include "format.h"
#include "stored/matchers.h"

namespace outrider::quant {

// How one module's tensors are laid out.
struct Scheme {
  enum class Packing {
    kAwq,
    kGptq,
    kGptqV2,
    kCompressedWords,
    kCompressedBytes,
    kFp8,
    kFp4Blocks,
    kCompressedFp4,
    kModelOptFp4
  };

  Packing packing = Packing::kAwq;
  Grouping grouping;
  // For compressed-tensors' integers. AWQ and GPTQ always store zero points, and FP8 has none.
  bool has_zeros = true;
  // Outputs that share a scale, which is kWholeRow if all do.
  int block_outputs = 1;
  // Whether groups may be scattered over the inputs.
  bool reorders = false;
  // Whether they are, so that a tensor must tell how.
  bool scattered = false;
};

// For the modules whose names it matches.
struct Rule {
  Matcher matches;
  // Absent if they are not quantized.
  std::optional<Scheme> scheme;
};

// The first that matches applies.
using Rules = std::vector<Rule>;

}  // namespace outrider::quant
