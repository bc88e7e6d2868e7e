#pragma once

#include <optional>

#include "outrider/config.pb.h"
#include "server/setup/flags/flag_value.h"
#include "server/setup/flags/settings.h"

namespace outrider {

// vLLM's ways to set the log's level: --log-level wins over --logging-config, and both over a
// config file and then VLLM_LOGGING_LEVEL.
struct LogFlags {
  // Throws Error, naming the flag.
  void ApplyTo(Config& config, Notes& notes) const;

  std::optional<FlagValue> level;
  std::optional<FlagValue> logging_config;
};

}  // namespace outrider
