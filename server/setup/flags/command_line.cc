#include "server/setup/flags/command_line.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/program_options/errors.hpp>
#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <boost/program_options/value_semantic.hpp>
#include <cctype>
#include <functional>
#include <sstream>

#include "outrider/error.h"
#include "server/setup/flags/flags.h"

namespace outrider {
namespace {

namespace po = boost::program_options;

constexpr unsigned kHelpWidth = 100;
constexpr unsigned kHelpTextWidth = 64;
constexpr std::string_view kUsage = R"(Outrider serves language models with speculative decoding.

Usage:
  outrider serve MODEL [FLAGS]              Serve the OpenAI API over HTTP
  outrider generate MODEL [PROMPT] [FLAGS]  Stream one answer to the terminal
  outrider plan MODEL [FLAGS]               Show what would fit on a GPU, given serve's flags
  outrider bench [FLAGS]                    Measure whether speculation pays on a running server;
                                            see outrider bench --help
  outrider plugins [--plugin FILE]          List the plugins, with their options
  outrider check MODEL [FLAGS]              Test the proposer that serve's flags would use
)";
constexpr std::string_view kBenchUsage =
    R"(Sends prompts to a running server with speculation on and off, and says whether it pays.

Usage:
  outrider bench [FLAGS]
)";
constexpr std::string_view kSpellingRules = R"(
Flags are read as vLLM reads them. Underscores may stand for dashes, --no-NAME turns a switch off,
and the last of a repeated flag counts. --NAME.KEY VALUE sets one key of a JSON flag. A SIZE may be
32k (32000) or 32K (32768). Of vLLM's other flags, one that cannot change a result is accepted with
a line in the log, and one that asks for something that Outrider lacks is refused.
)";

po::value_semantic* Values(bool several, std::string_view name = "") {
  auto* value = po::value<std::vector<std::string>>()->value_name(std::string(name));
  return several ? value->multitoken() : value;
}

// Python's rule, by which -1 and "- a list" are values.
bool LooksLikeFlag(std::string_view argument) {
  const std::string_view name = argument.substr(0, argument.find('='));
  const size_t start = name.starts_with("--") ? 2 : 1;
  return name.starts_with('-') && name.size() > start &&
         std::isalpha(static_cast<unsigned char>(name[start])) != 0 &&
         name.find_first_of(" \n") == std::string_view::npos;
}

// A flag, and the value if the same argument has one.
std::pair<GivenFlag, std::vector<std::string>> ReadArgument(std::string argument, FlagSet set) {
  if (argument.size() == 3 && argument.starts_with("-O")) argument.insert(2, "=");
  const size_t equals = argument.find('=');
  const std::string spelling = argument.substr(0, equals);
  std::vector<std::string> words;
  if (equals != std::string::npos) words.push_back(argument.substr(equals + 1));
  return {FindFlag(spelling, spelling, set), std::move(words)};
}

bool TakesSecret(std::string_view flag) { return flag == "api-key" || flag == "hf-token"; }

// A manifest's "--api-key KEY" would pass for a value, such as a served name, and leave the server
// open with its key on show.
void RefuseJoinedSecret(std::string_view argument) {
  const size_t space = argument.find_first_of(" \t\n");
  if (!argument.starts_with("--") || space == std::string_view::npos) return;
  std::string name(argument.substr(2, space - 2));
  std::ranges::replace(name, '_', '-');
  if (!TakesSecret(name)) return;
  throw Error(
      fmt::format("--{} and its value are one argument: part them, or join them with =", name));
}

// A random key may begin with a dash, and the usual error would show it.
void RefuseKeyWithDash(const std::string& argument, FlagSet set) {
  if (argument.starts_with("--")) return;
  try {
    ReadArgument(argument, set);
  } catch (const Error&) {
    throw Error(
        "an unknown flag follows a key; give a key that begins with a dash in a config file");
  }
}

// Takes the place of Boost's own syntax. Boost then gives each flag the values that follow it.
std::vector<po::option> TakeArgument(FlagSet set, bool& after_secret,
                                     std::vector<std::string>& arguments) {
  RefuseJoinedSecret(arguments.front());
  if (!LooksLikeFlag(arguments.front())) return {};
  if (after_secret) RefuseKeyWithDash(arguments.front(), set);
  auto [given, words] = ReadArgument(arguments.front(), set);
  after_secret = TakesSecret(given.flag->name);
  po::option option;
  option.string_key = given.flag->name;
  option.original_tokens = {arguments.front()};
  if (!IsSwitch(given.flag->arity)) {
    if (words.empty() && (arguments.size() == 1 || LooksLikeFlag(arguments[1]))) {
      if (given.flag->arity != Arity::kOneOrTrue)
        throw Error(given.value.source + " needs a value");
      words = {"true"};
    }
    option.value = std::move(words);
  }
  arguments.erase(arguments.begin());
  return {option};
}

std::vector<po::option> Split(const std::vector<std::string>& arguments, FlagSet set) {
  po::options_description description;
  for (const KnownFlag& flag : KnownFlags(set)) {
    const std::string name(flag.name);
    if (IsSwitch(flag.arity)) {
      description.add_options()(name.c_str(), "");
    } else {
      description.add_options()(name.c_str(), Values(flag.arity == Arity::kList));
    }
  }
  bool after_secret = false;
  try {
    return po::command_line_parser(arguments)
        .options(description)
        .style(po::command_line_style::long_allow_next)
        .extra_style_parser(std::bind_front(TakeArgument, set, std::ref(after_secret)))
        .run()
        .options;
  } catch (const po::error& error) {
    throw Error(fmt::format("{}; {}", error.what(), SeeHelp(set)));
  }
}

struct Positional {
  std::string word;
  // It may then be meant as another key, which no error shows.
  bool follows_secret = false;
};

std::vector<Positional> ReadFlags(const std::vector<std::string>& arguments, CommandLine& line) {
  std::vector<Positional> positionals;
  const std::vector<po::option> options = Split(arguments, line.flag_set);
  for (auto option = options.begin(); option != options.end(); ++option) {
    if (option->string_key.empty()) {
      positionals.push_back({option->value.front(),
                             !line.flags.empty() && TakesSecret(line.flags.back().flag->name)});
      continue;
    }
    auto [given, words] = ReadArgument(option->original_tokens.front(), line.flag_set);
    const auto next = option + 1;
    if (!words.empty()) {
      // A list that starts with "=" has one item, whatever follows.
      for (size_t i = 1; i < option->value.size(); ++i) {
        positionals.push_back({option->value[i], TakesSecret(given.flag->name)});
      }
    } else if (given.flag->arity == Arity::kSwitchOrBool && next != options.end() &&
               next->string_key.empty() && ParseBool(next->value.front())) {
      words = (++option)->value;
    } else {
      words = option->value;
    }
    given.SetWords(std::move(words));
    line.flags.push_back(std::move(given));
  }
  return positionals;
}

bool Has(const CommandLine& line, std::string_view name) {
  return std::ranges::any_of(line.flags,
                             [&](const GivenFlag& given) { return given.flag->name == name; });
}

// Positional arguments stand for these flags, in order, unless a flag is given by name.
void AddPositionals(CommandLine& line, std::span<const Positional> positionals) {
  std::vector<std::string> names;
  if (line.command != Command::kBench && line.command != Command::kPlugins)
    names.emplace_back("model");
  if (line.command == Command::kGenerate) names.emplace_back("prompt");
  std::erase_if(names, [&](const std::string& name) { return Has(line, name); });
  for (size_t i = 0; i < positionals.size(); ++i) {
    const auto& [word, follows_secret] = positionals[i];
    if (i >= names.size()) {
      throw Error(fmt::format("unexpected argument {}; {}",
                              follows_secret ? "after a key or token" : "'" + word + "'",
                              SeeHelp(line.flag_set)));
    }
    line.flags.push_back(FindFlag("--" + names[i], "the " + names[i]));
    line.flags.back().SetWords({word});
  }
}

}  // namespace

CommandLine ParseCommandLine(const std::vector<std::string>& arguments) {
  CommandLine line;
  if (!arguments.empty() && arguments.front() == "bench") line.flag_set = FlagSet::kBench;
  const std::vector<Positional> positionals = ReadFlags(arguments, line);
  if (Has(line, "help")) return {.command = Command::kHelp, .flag_set = line.flag_set};
  if (Has(line, "version")) return {.command = Command::kVersion};
  if (positionals.empty()) {
    // vLLM's older entry point, api_server, takes flags and no command.
    if (!Has(line, "model") && !Has(line, "config")) {
      throw Error(
          "give a command: serve, generate, plan, bench, plugins or check; see outrider --help");
    }
    line.command = Command::kServe;
    return line;
  }
  const FlagValue command{.source = "the command", .words = {positionals.front().word}};
  line.command = command.Choice<Command>({{"serve", Command::kServe},
                                          {"generate", Command::kGenerate},
                                          {"plan", Command::kPlan},
                                          {"bench", Command::kBench},
                                          {"plugins", Command::kPlugins},
                                          {"check", Command::kCheck}});
  if (line.command == Command::kBench && line.flag_set != FlagSet::kBench) {
    throw Error("bench must come before its flags");
  }
  AddPositionals(line, std::span(positionals).subspan(1));
  return line;
}

std::string HelpText(FlagSet set) {
  po::options_description all(kHelpWidth, kHelpTextWidth);
  for (const FlagGroup& group : FlagGroups(set)) {
    po::options_description section(group.title, kHelpWidth, kHelpTextWidth);
    for (const Flag& flag : group.flags) {
      const std::string help =
          flag.alias.empty() ? flag.help : fmt::format("{}; also {}", flag.help, flag.alias);
      if (flag.value_name.empty()) {
        section.add_options()(flag.name, help.c_str());
      } else {
        section.add_options()(flag.name, Values(false, flag.value_name), help.c_str());
      }
    }
    all.add(section);
  }
  std::ostringstream text;
  if (set == FlagSet::kBench) {
    text << kBenchUsage << all;
  } else {
    text << kUsage << all << kSpellingRules;
  }
  return text.str();
}

}  // namespace outrider
