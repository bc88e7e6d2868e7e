#pragma once

#include <boost/json/object.hpp>
#include <filesystem>
#include <limits>
#include <string_view>
#include <vector>

#include "outrider/request.h"
#include "server/text/answer/stop_strings.h"

namespace outrider {

class ServerConfig;

// What a request gets for the fields that it leaves out.
struct RequestDefaults {
  SamplingSettings sampling;
  // For chat. A completion's default is OpenAI's.
  int max_tokens = std::numeric_limits<int>::max();
  // No request gets more.
  int max_tokens_cap = std::numeric_limits<int>::max();
  // Not for structured output.
  int min_tokens = 0;
  StopList stop_strings;
  // Sorted by token. They go with a request's own biases, which win.
  std::vector<TokenBias> logit_bias;
  bool skip_special_tokens = true;
  boost::json::object template_variables;
  bool tokens_as_ids = false;
  // No request can change these.
  int max_logprobs = kMaxTopLogprobs;
  bool forces_usage = false;
  bool hides_unusable_tools = false;
  bool takes_priority = false;
  bool takes_fixed_drafts = true;
};

// Reads the generation config that `config` chooses and then its sampling_defaults, and logs what
// differs from OpenAI's defaults. A model with no generation_config.json may have those settings in
// its config.json, to which `overrides` apply. Throws Error, naming the file or the config's field.
RequestDefaults ReadRequestDefaults(const ServerConfig& config,
                                    const std::filesystem::path& model_folder,
                                    std::string_view overrides, int vocabulary);

}  // namespace outrider
