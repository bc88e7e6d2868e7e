#include "server/setup/flags/log_flags.h"

#include <boost/algorithm/string/case_conv.hpp>
#include <cstdlib>
#include <map>

#include "server/setup/flags/absent_features.h"

namespace outrider {
namespace {

constexpr const char* kLevelVariable = "VLLM_LOGGING_LEVEL";

std::optional<Config::LogLevel> FindLogLevel(const FlagValue& value) {
  // Python's names, and those that uvicorn, syslog and spdlog add.
  static const std::map<std::string_view, Config::LogLevel> levels = {
      {"debug", Config::DEBUG},       {"trace", Config::DEBUG},   {"notset", Config::DEBUG},
      {"info", Config::INFO},         {"notice", Config::INFO},   {"warning", Config::WARNING},
      {"warn", Config::WARNING},      {"error", Config::ERROR},   {"err", Config::ERROR},
      {"critical", Config::CRITICAL}, {"crit", Config::CRITICAL}, {"fatal", Config::CRITICAL},
      {"off", Config::CRITICAL}};
  const auto found = levels.find(boost::to_lower_copy(value.words.front()));
  return found == levels.end() ? std::nullopt : std::optional(found->second);
}

// The variable may be meant for another program, so a bad value does not stop the start.
void ReadLevelVariable(Config& config, Notes& notes) {
  const char* text = std::getenv(kLevelVariable);
  if (text == nullptr || *text == '\0') return;
  const FlagValue value = {kLevelVariable, {text}};
  if (const std::optional<Config::LogLevel> level = FindLogLevel(value)) {
    config.set_log_level(*level);
  } else {
    NoteNoEffect(value, "it names no level", notes);
  }
}

}  // namespace

void LogFlags::ApplyTo(Config& config, Notes& notes) const {
  std::optional<FlagValue> given = level;
  for (const auto& [key, member] : logging_config.value_or(FlagValue{"", {"{}"}}).Members()) {
    if (key != "log_level") {
      NoteNoEffect(member, "the log is lines of text, and only its log_level can be set", notes);
    } else if (given) {
      NoteNoEffect(member, given->source + " wins, as in vLLM", notes);
    } else {
      given = member;
    }
  }
  if (given) {
    const std::optional<Config::LogLevel> found = FindLogLevel(*given);
    if (!found) given->RefuseChoice({"debug", "info", "warning", "error", "critical"});
    config.set_log_level(*found);
  } else if (config.log_level() == Config::INFO) {
    ReadLevelVariable(config, notes);
  }
}

}  // namespace outrider
