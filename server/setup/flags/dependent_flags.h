#pragma once

#include <optional>

#include "outrider/config.pb.h"
#include "server/setup/flags/flag_value.h"
#include "server/setup/flags/settings.h"

namespace outrider {

// vLLM's flags whose meaning depends on other flags, in whichever order they come.
struct DependentFlags {
  // Call it once the other flags are applied. Each refusal names its flag.
  void ApplyTo(Config& config, Notes& notes, Refusals& refusals) const;

  std::optional<FlagValue> reasoning_parser;
  std::optional<FlagValue> structured_outputs;
  std::optional<FlagValue> kv_blocks;
  std::optional<FlagValue> block_size;
  std::optional<FlagValue> active_requests;
  std::optional<FlagValue> headless;
};

}  // namespace outrider
