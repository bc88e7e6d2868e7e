#include "server/setup/flags/resolve_settings.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/algorithm/string/split.hpp>
#include <boost/json/serialize.hpp>

#include "core/loader/plugin_registry.h"
#include "outrider/error.h"
#include "server/setup/flags/absent_features.h"
#include "server/setup/flags/flags.h"
#include "server/setup/flags/yaml_flags.h"

namespace outrider {
namespace {

namespace json = boost::json;

// Sets the member that --NAME.KEY VALUE names. The value is JSON if it can be, and else text.
void SetMember(const GivenFlag& given, json::value& root) {
  json::value* member = &root;
  for (const std::string& key : given.keys) {
    if (!member->is_object()) member->emplace_object();
    member = &member->get_object()[key];
  }
  const std::string& word = given.value.words.front();
  if (!given.appends) {
    *member = ParseJson(word).value_or(json::value(json::string(word)));
    return;
  }
  if (!member->is_array()) member->emplace_array();
  std::vector<std::string> items;
  boost::split(items, word, [](char letter) { return letter == ','; });
  for (const std::string& item : items) member->get_array().emplace_back(item);
}

// vLLM's scripts and files say "None", or nothing, for a setting that is left out.
bool IsLeftOut(const GivenFlag& given) {
  const std::string& word = given.value.words.front();
  if (given.flag->only_for == Command::kGenerate || given.flag->name == "api-key") return false;
  return given.keys.empty() && given.value.words.size() == 1 && (word.empty() || word == "None");
}

// Leaves each flag once, in the place of its last use, with all that its keys have set.
std::vector<GivenFlag> MergeRepeats(const std::vector<GivenFlag>& uses, Notes& notes) {
  std::vector<GivenFlag> merged;
  for (GivenFlag use : uses) {
    const std::string name = fmt::format("--{}", use.flag->name);
    if (use.abbreviated) {
      notes.push_back(fmt::format("{} is read as --{}{}", use.value.source,
                                  use.negated ? "no-" : "", use.flag->name));
    }
    const auto earlier = std::ranges::find(merged, use.flag, &GivenFlag::flag);
    if (!use.keys.empty()) {
      json::value object = earlier == merged.end() ? json::object() : earlier->value.Object();
      SetMember(use, object);
      use.value = {name, {json::serialize(object)}, use.value.from_file};
    } else if (earlier != merged.end() && earlier->value.from_file == use.value.from_file) {
      notes.push_back(name + " is given more than once, and the last one counts");
    }
    if (earlier != merged.end()) merged.erase(earlier);
    if (IsLeftOut(use)) {
      NoteNoEffect(use.value, "it has no value", notes);
    } else {
      merged.push_back(std::move(use));
    }
  }
  return merged;
}

const GivenFlag* Find(const std::vector<GivenFlag>& flags, std::string_view name) {
  const auto found = std::ranges::find_if(
      flags.rbegin(), flags.rend(), [&](const GivenFlag& use) { return use.flag->name == name; });
  return found == flags.rend() ? nullptr : &*found;
}

std::string_view NameOf(Command command) {
  switch (command) {
    case Command::kServe:
      return "serve";
    case Command::kPlan:
      return "plan";
    case Command::kCheck:
      return "check";
    case Command::kPlugins:
      return "plugins";
    default:
      return "generate";
  }
}

// Loads the libraries that --plugin names, and takes those flags out of `uses`.
std::vector<std::string> LoadPlugins(std::vector<GivenFlag>& uses, PluginRegistry& plugins) {
  const auto is_plugin = [](const GivenFlag& use) { return use.flag->name == "plugin"; };
  std::vector<std::string> libraries;
  for (const GivenFlag& use : uses) {
    if (!is_plugin(use)) continue;
    // The dynamic loader would not look for a bare name in this folder.
    const std::filesystem::path file = use.value.Text();
    std::error_code ignored;
    libraries.push_back(std::filesystem::exists(file, ignored) ? std::filesystem::absolute(file)
                                                               : file);
    plugins.Load(libraries.back());
  }
  std::erase_if(uses, is_plugin);
  return libraries;
}

void Apply(const GivenFlag& given, Command command, FlagTargets& targets) {
  const Command owner = given.flag->only_for.value_or(command);
  if (owner == command ||
      (owner == Command::kServe && (command == Command::kPlan || command == Command::kCheck))) {
    if (given.flag->apply) given.flag->apply(given.value, targets);
  } else if (given.value.from_file && command == Command::kGenerate) {
    // So that a server's file can be tried out in the terminal.
    NoteNoEffect(given.value, fmt::format("it is for outrider {}", NameOf(owner)),
                 targets.settings.notes);
  } else {
    throw Error(fmt::format("outrider {} does not take {}, which is for outrider {}",
                            NameOf(command), given.value.source, NameOf(owner)));
  }
}

// So that a command from vLLM is mended in one go, and not a flag for each try.
void ApplyAll(const std::vector<GivenFlag>& flags, Command command, FlagTargets& targets) {
  std::vector<std::string> refusals;
  for (const GivenFlag& given : flags) {
    try {
      Apply(given, command, targets);
    } catch (const Error& error) {
      refusals.emplace_back(error.what());
    }
  }
  if (refusals.empty()) return;
  if (refusals.size() == 1) throw Error(refusals.front());
  std::string message = fmt::format("{} flags are refused.", refusals.size());
  for (size_t i = 0; i < refusals.size(); ++i)
    message += fmt::format(" ({}) {}.", i + 1, refusals[i]);
  throw Error(message);
}

}  // namespace

Settings ResolveSettings(const CommandLine& command_line, PluginRegistry& plugins,
                         const std::function<void(Settings&)>& settle_model) {
  FlagTargets targets;
  Settings& settings = targets.settings;
  targets.speculation.AllowMethods(plugins);
  std::vector<GivenFlag> given_flags = command_line.flags;
  // First, since a config file may hold their options.
  std::vector<std::string> libraries = LoadPlugins(given_flags, plugins);
  std::vector<GivenFlag> uses;
  bool file_names_api_keys = false;
  if (const GivenFlag* config = Find(command_line.flags, "config")) {
    const std::filesystem::path file = config->value.Text();
    if (IsYamlFile(file)) {
      uses = ReadYamlFlags(file);
      std::ranges::move(LoadPlugins(uses, plugins), std::back_inserter(libraries));
    } else {
      ConfigFromFile read = ReadConfigFile(file, plugins);
      settings.config = std::move(read.config);
      file_names_api_keys = read.names_api_keys;
    }
  }
  for (const std::string& library : libraries) settings.config.add_plugins(library);
  uses.insert(uses.end(), given_flags.begin(), given_flags.end());

  const std::vector<GivenFlag> flags = MergeRepeats(uses, settings.notes);
  ApplyAll(flags, command_line.command, targets);
  targets.dependent.ApplyTo(settings.config, settings.notes);
  targets.log.ApplyTo(settings.config, settings.notes);
  targets.quantization.ApplyTo(targets.Model());
  if (settle_model) settle_model(settings);
  targets.speculation.ApplyTo(settings.config, settings.notes);
  if (command_line.command == Command::kServe) ResolveApiKeys(file_names_api_keys, settings);
  if (settings.print_config && settings.serve != ServeOptions()) {
    settings.notes.emplace_back(
        "This file cannot hold --ssl-certfile, --ssl-keyfile or --root-path: give them beside it");
  }

  const GivenFlag* chat_template = Find(flags, "chat-template");
  if (settings.generate.raw && chat_template != nullptr && !chat_template->value.from_file) {
    throw Error("--raw uses no template, so it cannot go with --chat-template");
  }
  if (settings.config.model().path().empty() && command_line.command != Command::kPlugins) {
    throw Error("no model is given: name a folder or a Hugging Face model after the command");
  }
  return std::move(settings);
}

}  // namespace outrider
