#pragma once

#include <boost/json/object.hpp>
#include <optional>
#include <string>

#include "outrider/config.pb.h"

namespace outrider {

// The one request that `outrider generate` makes.
struct GenerateOptions {
  // Absent means standard input.
  std::optional<std::string> prompt;
  // Whether to skip the chat template.
  bool raw = false;
  // Further fields, as the HTTP API takes them.
  boost::json::object fields;
};

struct Settings {
  Config config;
  GenerateOptions generate;
};

}  // namespace outrider
