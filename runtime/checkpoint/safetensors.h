#pragma once

#include "runtime/checkpoint/weights.h"

namespace outrider {

// The former name of OpenWeights.
inline std::unique_ptr<Checkpoint> OpenSafetensors(const std::filesystem::path& folder) {
  return OpenWeights(folder);
}

}  // namespace outrider
