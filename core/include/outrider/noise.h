// Counter-based randomness: a value depends only on what it is for, never on the order of draws or
// on the rest of a batch. Pure functions, for host and device.
#pragma once

#include <cmath>
#include <cstdint>

#include "outrider/types.h"

namespace outrider {

// Independent noise for each use of randomness at one position.
enum class NoiseUse : int32_t {
  // Picks the target's token. A proposer that guesses under it agrees as often as it can.
  kTarget,
  // The three draws of the classic acceptance test.
  kDraft,
  kAcceptanceTest,
  kResample,
};

// Output number `counter` of the SplitMix64 generator that starts from `key`.
OUTRIDER_HOST_DEVICE constexpr uint64_t RandomBits(uint64_t key, uint64_t counter) {
  uint64_t bits = key + (counter + 1) * 0x9E3779B97F4A7C15ULL;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
  return bits ^ (bits >> 31);
}

// The key to the noise for the token at `position`. RandomBits(key, id) belongs to token `id`.
OUTRIDER_HOST_DEVICE constexpr uint64_t NoiseKey(uint64_t seed, int position, NoiseUse use) {
  return RandomBits(RandomBits(seed, static_cast<uint64_t>(use)), static_cast<uint64_t>(position));
}

// Uniform, and strictly inside (0, 1).
OUTRIDER_HOST_DEVICE inline float UniformFromBits(uint64_t bits) {
  return fminf(static_cast<float>(bits | 1) * 0x1p-64F, 0x1.fffffep-1F);
}

// Standard Gumbel noise, always finite. Small uniforms, which a float resolves finely, give the
// upper tail: that is where the rare tokens of a large vocabulary win.
OUTRIDER_HOST_DEVICE inline float GumbelFromBits(uint64_t bits) {
  return -logf(-log1pf(-UniformFromBits(bits)));
}

}  // namespace outrider
