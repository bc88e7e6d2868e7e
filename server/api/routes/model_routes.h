#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace outrider {

// The served model, as /v1/models tells of it. Safe on any thread.
struct ModelCard {
  // An empty name is the first. Throws an ApiError 404 if it is not served.
  std::string CheckName(std::string name) const;
  // Each is JSON that the clients of both OpenAI and Anthropic can read.
  std::string FormatList() const;
  // `escaped_name` is the end of a path. Throws as CheckName.
  std::string FormatOne(std::string_view escaped_name) const;

  // At least one.
  std::vector<std::string> names;
  // The folder or hub name that they stand for.
  std::string root;
  int context = 0;
  // Seconds since 1970.
  int64_t created = 0;
};

}  // namespace outrider
