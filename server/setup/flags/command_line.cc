#include "server/setup/flags/command_line.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/program_options/errors.hpp>
#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <boost/program_options/value_semantic.hpp>
#include <cctype>
#include <functional>
#include <tuple>

#include "outrider/error.h"

namespace outrider {
namespace {

namespace po = boost::program_options;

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

bool IsKnown(const std::string& argument, FlagSet set) {
  return Refusals().Try([&] { ReadArgument(argument, set); });
}

// Takes the place of Boost's own syntax. Boost then gives each flag the values that follow it.
class FlagTaker {
 public:
  FlagTaker(FlagSet set, Refusals& refusals) : set_(set), refusals_(refusals) {}

  // Takes the first argument if it is a flag, and before that any that are refused.
  std::vector<po::option> Take(std::vector<std::string>& arguments) {
    std::vector<po::option> options;
    while (!arguments.empty() && !refusals_.Try([&] { options = TakeFlag(arguments); })) {
      // What follows may be its values, of which one may be a key that begins with a dash.
      const auto is_flag = [&](const std::string& argument) {
        return argument.starts_with("--") || (LooksLikeFlag(argument) && IsKnown(argument, set_));
      };
      arguments.erase(arguments.begin(),
                      std::find_if(arguments.begin() + 1, arguments.end(), is_flag));
    }
    return options;
  }

 private:
  std::vector<po::option> TakeFlag(std::vector<std::string>& arguments) {
    const std::string& argument = arguments.front();
    RefuseJoinedSecret(argument);
    if (!LooksLikeFlag(argument)) return {};
    // A random key may begin with a dash, and the usual error would show it.
    if (after_secret_ && !argument.starts_with("--") && !IsKnown(argument, set_)) {
      throw Error(
          "an unknown flag follows a key; give a key that begins with a dash in a config file");
    }
    auto [given, words] = ReadArgument(argument, set_);
    after_secret_ = TakesSecret(given.flag->name);
    po::option option;
    option.string_key = given.flag->name;
    option.original_tokens = {argument};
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

  FlagSet set_;
  Refusals& refusals_;
  bool after_secret_ = false;
};

std::vector<po::option> Split(const std::vector<std::string>& arguments, FlagSet set,
                              Refusals& refusals) {
  po::options_description description;
  for (const KnownFlag& flag : KnownFlags(set)) {
    const std::string name(flag.name);
    if (IsSwitch(flag.arity)) {
      description.add_options()(name.c_str(), "");
    } else {
      auto* values = po::value<std::vector<std::string>>();
      description.add_options()(name.c_str(),
                                flag.arity == Arity::kList ? values->multitoken() : values);
    }
  }
  FlagTaker taker(set, refusals);
  try {
    return po::command_line_parser(arguments)
        .options(description)
        .style(po::command_line_style::long_allow_next)
        .extra_style_parser(std::bind_front(&FlagTaker::Take, &taker))
        .run()
        .options;
  } catch (const po::error& error) {
    throw Error(error.what());
  }
}

struct Positional {
  std::string word;
  // It may then be meant as another key, which no error shows.
  bool follows_secret = false;
};

std::vector<Positional> ReadFlags(const std::vector<std::string>& arguments, FlagSet set,
                                  CommandLine& line) {
  std::vector<Positional> positionals;
  const std::vector<po::option> options = Split(arguments, set, line.refusals);
  for (auto option = options.begin(); option != options.end(); ++option) {
    if (option->string_key.empty()) {
      positionals.push_back({option->value.front(),
                             !line.flags.empty() && TakesSecret(line.flags.back().flag->name)});
      continue;
    }
    GivenFlag given;
    std::vector<std::string> words;
    std::tie(given, words) = ReadArgument(option->original_tokens.front(), set);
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
    if (line.refusals.Try([&] { given.SetWords(words); })) line.flags.push_back(std::move(given));
  }
  return positionals;
}

bool Has(const CommandLine& line, std::string_view name) {
  return std::ranges::any_of(line.flags,
                             [&](const GivenFlag& given) { return given.flag->name == name; });
}

// Positional arguments stand for these flags, in order, unless a flag is given by name.
void AddPositionals(CommandLine& line, const CommandInfo& info,
                    std::span<const Positional> positionals) {
  std::vector<std::string> names;
  if (info.flag_set == FlagSet::kServer && info.command != Command::kPlugins)
    names.emplace_back("model");
  if (info.command == Command::kGenerate) names.emplace_back("prompt");
  std::erase_if(names, [&](const std::string& name) { return Has(line, name); });
  for (size_t i = 0; i < positionals.size(); ++i) {
    const auto& [word, follows_secret] = positionals[i];
    if (i >= names.size()) {
      return line.refusals.Add(
          fmt::format("unexpected argument {}; see outrider {} --help",
                      follows_secret ? "after a key or token" : "'" + word + "'", info.name));
    }
    line.flags.push_back(FindFlag("--" + names[i], "the " + names[i]));
    line.flags.back().SetWords({word});
  }
}

std::vector<std::string_view> CommandNames() {
  std::vector<std::string_view> names;
  for (const CommandInfo& info : Commands()) names.push_back(info.name);
  return names;
}

}  // namespace

CommandLine ParseCommandLine(const std::vector<std::string>& arguments) {
  const CommandInfo* first = arguments.empty() ? nullptr : FindCommand(arguments.front());
  const FlagSet set = first != nullptr ? first->flag_set : FlagSet::kServer;
  CommandLine line;
  const std::vector<Positional> positionals = ReadFlags(arguments, set, line);
  const CommandInfo* named = positionals.empty() ? nullptr : FindCommand(positionals.front().word);
  if (named != nullptr) line.command = named->command;
  // vLLM's older entry point, api_server, takes flags and no command.
  if (positionals.empty() && (Has(line, "model") || Has(line, "config")))
    line.command = Command::kServe;
  line.asks_for_help = Has(line, "help");
  line.asks_for_version = Has(line, "version");
  if (line.asks_for_help || line.asks_for_version) return line;

  if (named != nullptr) {
    if (named->flag_set != set)
      throw Error(fmt::format("{} must come before its flags", named->name));
    AddPositionals(line, *named, std::span(positionals).subspan(1));
  } else if (!positionals.empty()) {
    FlagValue{"the command", {positionals.front().word}}.RefuseChoice(CommandNames());
  } else if (!line.command) {
    // An unknown flag may have taken the command for its value.
    line.refusals.ThrowIfAny();
    throw Error(
        fmt::format("give a command: {}; see outrider --help", ListChoices(CommandNames())));
  }
  return line;
}

}  // namespace outrider
