// The ways in which a quantization_config names modules.
#pragma once

#include <functional>
#include <string>

namespace outrider::quant {

using Matcher = std::function<bool(const std::string& module)>;

inline bool MatchesAll(const std::string& /*module*/) { return true; }

// As Python's re.match, from the start of a name. Throws Error if the pattern cannot be read.
Matcher MatchPattern(const std::string& pattern);

// For an entry in a list of unquantized modules: "re:" and a pattern, a shell's glob, or some whole
// parts of a name, such as "layers.1" or "down_proj".
Matcher MatchListed(const std::string& entry);

}  // namespace outrider::quant
