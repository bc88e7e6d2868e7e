// Every flag that the parsers recognize, working or not, and the ways to spell one.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/setup/flags/command_list.h"
#include "server/setup/flags/flag_value.h"

namespace outrider {

struct FlagTargets;

enum class Arity {
  // No value, or one after "=". --no-NAME turns it off.
  kSwitch,
  // The same, but the next argument may be true or false as well.
  kSwitchOrBool,
  kOne,
  // One value, or none, which means true.
  kOneOrTrue,
  // One value, whose members can also be set one by one: --NAME.KEY VALUE.
  kJson,
  // One or more.
  kList,
};

constexpr bool IsSwitch(Arity arity) {
  return arity == Arity::kSwitch || arity == Arity::kSwitchOrBool;
}

struct KnownFlag {
  // With dashes between its words, and none before.
  std::string_view name;
  Arity arity;
  // Another spelling, such as "-tp".
  std::string_view alias;
  // Absent if every command takes it.
  std::optional<Command> only_for;
  // Empty for a flag that the parser itself acts on.
  std::function<void(const FlagValue&, FlagTargets&)> apply;
};

// Those that work come first. They live as long as the program.
std::span<const KnownFlag> KnownFlags(FlagSet set = FlagSet::kServer);

// One use of a flag, on the command line or in a YAML file.
struct GivenFlag {
  // Sets `value`. Throws Error if a switch is given something other than true or false.
  void SetWords(std::vector<std::string> words);

  const KnownFlag* flag = nullptr;
  // By the prefix "no-".
  bool negated = false;
  // Whether only the start of the name was given.
  bool abbreviated = false;
  // For --NAME.KEY.KEY, the keys. With a "+" after them, the value is items to append.
  std::vector<std::string> keys;
  bool appends = false;
  FlagValue value;
};

// Finds the flag that is spelled so, with its dashes before and no value. As in vLLM, underscores
// may stand for dashes, and a start that only one name has will do. The result has `source` but no
// words. Throws Error, naming `source` and any flag that is near.
GivenFlag FindFlag(std::string_view spelling, std::string source, FlagSet set = FlagSet::kServer);

}  // namespace outrider
