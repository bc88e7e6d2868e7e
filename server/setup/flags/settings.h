#pragma once

#include <boost/json/object.hpp>
#include <optional>
#include <string>
#include <vector>

#include "outrider/config.pb.h"
#include "server/setup/flags/bench_options.h"
#include "server/setup/flags/chat_options.h"
#include "server/setup/flags/refusals.h"

namespace outrider {

// The one request that `outrider generate` makes.
struct GenerateOptions {
  // Absent means standard input.
  std::optional<std::string> prompt;
  // Whether to skip the chat template.
  bool raw = false;
};

// What `outrider plan` is told besides the server's own settings.
struct PlanOptions {
  std::string gpu = "h100";
  std::optional<int> gpu_count;
  std::optional<int> request_tokens;
  bool json = false;
  // What is wrong with the command, which a plan reports along with what is wrong with the model.
  Refusals refusals;
};

// Lines for the log, such as one for each flag that was accepted and has no effect.
using Notes = std::vector<std::string>;

struct Settings {
  Config config;
  GenerateOptions generate;
  PlanOptions plan;
  bench::Options bench;
  ChatOptions chat;
  // Of the requests of generate and chat, as the HTTP API takes them.
  boost::json::object request_fields;
  // In place of HF_TOKEN. It stays out of the config, which gets printed.
  std::string hub_token;
  // In place of HF_HUB_DISABLE_IMPLICIT_TOKEN.
  std::optional<bool> sends_hub_token;
  bool print_config = false;
  Notes notes;
};

}  // namespace outrider
