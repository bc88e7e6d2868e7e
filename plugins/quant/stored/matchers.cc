#include "stored/matchers.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <regex>

#include "outrider/error.h"

namespace outrider::quant {

Matcher MatchPattern(const std::string& pattern) {
  // std::regex recurses once for each character.
  constexpr size_t kLongest = 4096;
  if (pattern.size() > kLongest) {
    throw Error(fmt::format("quantization_config has a pattern of over {} characters", kLongest));
  }
  try {
    return [regex = std::regex(pattern)](const std::string& module) {
      return std::regex_search(module, regex, std::regex_constants::match_continuous);
    };
  } catch (const std::regex_error&) {
    throw Error(
        fmt::format("quantization_config has the pattern \"{}\", which cannot be read", pattern));
  }
}

Matcher MatchListed(const std::string& entry) {
  if (entry.starts_with("re:")) return MatchPattern(entry.substr(3));
  const std::string parts =
      (entry.starts_with('.') ? "" : ".") + entry + (entry.ends_with('.') ? "" : ".");
  const std::string inner = parts.substr(1, parts.size() - 2);
  const bool is_glob = entry.find_first_of("*?[") != std::string::npos;
  // Hundreds of entries meet each of a mixture's many modules, so most must fail at little cost.
  return [=](const std::string& module) {
    return (module.find(inner) != std::string::npos &&
            ("." + module + ".").find(parts) != std::string::npos) ||
           (is_glob && fnmatch(entry.c_str(), module.c_str(), 0) == 0);
  };
}

}  // namespace outrider::quant
