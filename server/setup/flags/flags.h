#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "server/setup/flags/dependent_flags.h"
#include "server/setup/flags/flag_value.h"
#include "server/setup/flags/known_flags.h"
#include "server/setup/flags/log_flags.h"
#include "server/setup/flags/quantization_flags.h"
#include "server/setup/flags/settings.h"
#include "server/setup/flags/speculation_flags.h"

namespace outrider {

// What flags write to.
struct FlagTargets {
  ModelConfig& Model() { return *settings.config.mutable_model(); }
  EngineConfig& Engine() { return *settings.config.mutable_engine(); }
  JobConfig& Job() { return *settings.config.mutable_job(); }
  ServerConfig& Server() { return *settings.config.mutable_server(); }
  ServerLimits& Limits() { return *Server().mutable_limits(); }
  boost::json::value& RequestField(std::string_view name) { return settings.request_fields[name]; }

  Settings settings;
  DependentFlags dependent;
  LogFlags log;
  QuantizationFlags quantization;
  SpeculationFlags speculation;
};

struct Flag {
  // With dashes between its words, and none before.
  const char* name;
  // For --help. Empty for a switch; a list's ends in "..."; one that has keys is "JSON"; one
  // that may be left out is in brackets.
  std::string_view value_name;
  const char* help;
  // Null for a flag that the parser itself acts on.
  void (*apply)(const FlagValue& value, FlagTargets& targets);
  // Another spelling, such as "-h".
  std::string_view alias;
};

struct FlagGroup {
  const char* title;
  // Absent if every command of their set takes these flags. plan and check take those of serve too.
  std::optional<Command> only_for;
  std::span<const Flag> flags;
};

// The flags that work, as --help lists them. absent_features.h has the rest of vLLM's.
std::span<const FlagGroup> FlagGroups(FlagSet set = FlagSet::kServer);

}  // namespace outrider
