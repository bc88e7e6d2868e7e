// What a job's ranks prove to each other that they know. All of it throws Error.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "runtime/parallel/launchers.h"

namespace outrider {

using Digest = std::array<char, 32>;

Digest RandomDigest();
// HMAC-SHA-256.
Digest Sign(std::string_view key, std::string_view message);
// Takes the same time wherever they differ.
bool SameDigest(const Digest& a, const Digest& b);
std::string ToHex(const Digest& digest);

// Made from the launcher's job id and the first secret that there is: OUTRIDER_JOB_SECRET, the
// launcher's, or a file in the user's cache, which is made if it is missing.
std::string JobKey(const Launch& launch, const Environment& environment);

}  // namespace outrider
