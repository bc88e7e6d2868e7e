#pragma once

#include <cstdint>
#include <random>

namespace outrider {

// From the system's entropy, so it differs with every call and every run.
inline uint64_t RandomSeed() {
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>()(entropy);
}

}  // namespace outrider
