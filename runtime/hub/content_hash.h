#pragma once

#include <filesystem>
#include <string_view>

namespace outrider {

// The hub's ETags are: the SHA-256 of a large file, and Git's SHA-1 of any other. A mirror's may
// mean nothing.
bool IsContentHash(std::string_view etag);

// Reads the whole file. False only if `etag` is a hash of something else. Throws Error.
bool FitsEtag(const std::filesystem::path& file, std::string_view etag);

}  // namespace outrider
