#include "server/setup/flags/help.h"

#include <fmt/core.h>

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/value_semantic.hpp>
#include <sstream>

namespace outrider {
namespace {

namespace po = boost::program_options;

constexpr unsigned kHelpWidth = 100;
constexpr unsigned kHelpTextWidth = 64;

std::string ListCommands() {
  std::string text = "Outrider serves language models with speculative decoding.\n\nUsage:\n";
  for (const CommandInfo& info : Commands()) {
    text += fmt::format("  outrider {:<9} {}\n", info.name, info.summary);
  }
  return text + "\noutrider COMMAND --help gives its flags, and outrider --version the version.\n";
}

po::options_description Describe(const FlagGroup& group) {
  po::options_description section(group.title, kHelpWidth, kHelpTextWidth);
  for (const Flag& flag : group.flags) {
    const std::string help =
        flag.alias.empty() ? flag.help : fmt::format("{}; also {}", flag.help, flag.alias);
    if (flag.value_name.empty()) {
      section.add_options()(flag.name, help.c_str());
    } else {
      section.add_options()(flag.name,
                            po::value<std::string>()->value_name(std::string(flag.value_name)),
                            help.c_str());
    }
  }
  return section;
}

}  // namespace

std::vector<FlagGroup> OwnFlagGroups(Command command) {
  const FlagSet set = InfoOn(command).flag_set;
  const Command owner_of_shared = set == FlagSet::kServer ? Command::kServe : command;
  std::vector<FlagGroup> groups;
  for (const FlagGroup& group : FlagGroups(set)) {
    if (group.only_for.value_or(owner_of_shared) == command) groups.push_back(group);
  }
  return groups;
}

std::string HelpText(std::optional<Command> command) {
  if (!command) return ListCommands();
  const CommandInfo& info = InfoOn(*command);
  po::options_description all(kHelpWidth, kHelpTextWidth);
  for (const FlagGroup& group : OwnFlagGroups(*command)) all.add(Describe(group));
  std::ostringstream text;
  text << fmt::format("Usage: outrider {} {}\n\n{}.\n{}", info.name, info.arguments, info.summary,
                      info.details)
       << all;
  return text.str();
}

}  // namespace outrider
