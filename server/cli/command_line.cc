#include "server/cli/command_line.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/program_options/errors.hpp>
#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <boost/program_options/value_semantic.hpp>
#include <sstream>

#include "core/config_reader.h"
#include "outrider/error.h"
#include "server/cli/flags.h"

namespace outrider {
namespace {

namespace po = boost::program_options;

constexpr unsigned kHelpWidth = 100;
constexpr std::string_view kUsage = R"(Outrider serves language models with speculative decoding.

Usage:
  outrider serve MODEL [FLAGS]              Serve the OpenAI API over HTTP
  outrider generate MODEL [PROMPT] [FLAGS]  Stream one answer to the terminal
)";

po::options_description Describe() {
  po::options_description all(kHelpWidth);
  for (const FlagGroup& group : FlagGroups()) {
    po::options_description section(group.title, kHelpWidth);
    for (const Flag& flag : group.flags) {
      if (flag.value_name.empty()) {
        section.add_options()(flag.name, flag.help);
        continue;
      }
      auto* value = po::value<std::vector<std::string>>()->value_name(std::string(flag.value_name));
      if (flag.value_name.ends_with("...")) value->multitoken();
      section.add_options()(flag.name, value, flag.help);
    }
    all.add(section);
  }
  return all;
}

// Spells a flag as the table does, and leaves any other argument alone.
std::string Respell(std::string argument) {
  for (const FlagGroup& group : FlagGroups()) {
    for (const Flag& flag : group.flags) {
      if (!flag.alias.empty() && argument == flag.alias) return std::string("--") + flag.name;
    }
  }
  if (argument.starts_with("--")) {
    std::replace(argument.begin(), std::ranges::find(argument, '='), '_', '-');
  }
  return argument;
}

std::vector<po::option> Split(std::vector<std::string> arguments) {
  std::ranges::transform(arguments, arguments.begin(), Respell);
  // Without short flags, so that a value such as -1 is not taken for one.
  constexpr int kStyle = po::command_line_style::allow_long |
                         po::command_line_style::long_allow_adjacent |
                         po::command_line_style::long_allow_next;
  const po::options_description description = Describe();
  try {
    return po::command_line_parser(arguments).options(description).style(kStyle).run().options;
  } catch (const po::error& error) {
    throw Error(fmt::format("{}; see outrider --help", error.what()));
  }
}

void AddFlag(CommandLine& line, const std::string& name, std::vector<std::string> words) {
  const FlagValue value{.source = "--" + name, .words = std::move(words)};
  if (!line.flags.emplace(name, value).second) throw Error(value.source + " is given twice");
}

// Boost takes whatever follows a flag as its value, even another flag.
void RequireOwnValue(const po::option& option) {
  if (option.original_tokens.size() > 1 && option.original_tokens[1].starts_with("--")) {
    throw Error(fmt::format("--{} needs a value", option.string_key));
  }
}

// Positional arguments stand for these flags, in order, unless a flag is given by name.
void AddPositionals(CommandLine& line, std::span<const std::string> words) {
  std::vector<std::string> names = {"model"};
  if (line.command == Command::kGenerate) names.emplace_back("prompt");
  std::erase_if(names, [&](const std::string& name) { return line.flags.contains(name); });
  for (size_t i = 0; i < words.size(); ++i) {
    if (i >= names.size() || words[i].starts_with('-')) {
      throw Error(fmt::format("unexpected argument '{}'; see outrider --help", words[i]));
    }
    AddFlag(line, names[i], {words[i]});
  }
}

void RefuseFlagsOfOtherCommands(const CommandLine& line, std::string_view command) {
  for (const FlagGroup& group : FlagGroups()) {
    if (!group.only_for || group.only_for == line.command) continue;
    for (const Flag& flag : group.flags) {
      if (line.flags.contains(flag.name)) {
        throw Error(fmt::format("outrider {} does not take --{}", command, flag.name));
      }
    }
  }
}

}  // namespace

CommandLine ParseCommandLine(const std::vector<std::string>& arguments) {
  CommandLine line;
  std::vector<std::string> positionals;
  for (const po::option& option : Split(arguments)) {
    if (option.string_key.empty()) {
      positionals.push_back(option.value.front());
    } else {
      RequireOwnValue(option);
      AddFlag(line, option.string_key, option.value);
    }
  }
  if (line.flags.contains("help")) return {.command = Command::kHelp};
  if (line.flags.contains("version")) return {.command = Command::kVersion};
  if (positionals.empty()) throw Error("give a command, serve or generate; see outrider --help");

  const FlagValue command{.source = "the command", .words = {positionals.front()}};
  line.command =
      command.Choice<Command>({{"serve", Command::kServe}, {"generate", Command::kGenerate}});
  AddPositionals(line, std::span(positionals).subspan(1));
  RefuseFlagsOfOtherCommands(line, positionals.front());
  if (line.flags.contains("raw") && line.flags.contains("chat-template")) {
    throw Error("--raw uses no template, so it cannot go with --chat-template");
  }
  return line;
}

Settings ResolveSettings(const CommandLine& command_line, PluginRegistry& plugins) {
  const std::map<std::string, FlagValue>& given = command_line.flags;
  FlagTargets targets;
  Config& config = targets.settings.config;
  if (given.contains("config")) config = ReadConfig(given.at("config").Text(), plugins);
  for (const FlagGroup& group : FlagGroups()) {
    for (const Flag& flag : group.flags) {
      if (flag.apply && given.contains(flag.name)) flag.apply(given.at(flag.name), targets);
    }
  }
  targets.speculation.ApplyTo(config);
  if (config.model().path().empty()) {
    throw Error("no model is given: name a folder or a Hugging Face model after the command");
  }
  return std::move(targets.settings);
}

std::string HelpText() {
  std::ostringstream text;
  text << kUsage << Describe();
  return text.str();
}

}  // namespace outrider
