#pragma once

#include <boost/json/object.hpp>
#include <filesystem>
#include <limits>

#include "outrider/request.h"

namespace outrider {

class ServerConfig;

// What a request gets for the fields that it leaves out.
struct RequestDefaults {
  SamplingSettings sampling;
  // For chat. A completion's default is OpenAI's.
  int max_tokens = std::numeric_limits<int>::max();
  // No request gets more.
  int max_tokens_cap = std::numeric_limits<int>::max();
  boost::json::object template_variables;
  bool tokens_as_ids = false;
};

// Reads generation_config.json and then `config`, and logs what differs from OpenAI's defaults.
// Throws Error, naming the file or the config's field.
RequestDefaults ReadRequestDefaults(const ServerConfig& config,
                                    const std::filesystem::path& model_folder);

}  // namespace outrider
