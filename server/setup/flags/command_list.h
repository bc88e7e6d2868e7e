// The program's commands, and what --help says of each.
#pragma once

#include <span>
#include <string_view>

namespace outrider {

enum class Command { kServe, kGenerate, kChat, kPlan, kBench, kCheck, kPlugins };

// bench and chat are clients, so names such as --model and -q mean something else to them.
enum class FlagSet { kServer, kBench, kChat };
inline constexpr FlagSet kFlagSets[] = {FlagSet::kServer, FlagSet::kBench, FlagSet::kChat};

struct CommandInfo {
  Command command;
  FlagSet flag_set;
  std::string_view name;
  std::string_view arguments;
  // One line, for the list of commands.
  std::string_view summary;
  // Whole lines, for its own help.
  std::string_view details;
};

// They live as long as the program.
std::span<const CommandInfo> Commands();
const CommandInfo& InfoOn(Command command);
// Null if no command has that name.
const CommandInfo* FindCommand(std::string_view name);

}  // namespace outrider
