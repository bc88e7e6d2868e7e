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
    // As Python prints them. To a template, the text "False" would be true.
    if (word == "True" || word == "False") *member = word == "True";
    return;
  }
  if (!member->is_array()) member->emplace_array();
  std::vector<std::string> items;
  boost::split(items, word, [](char letter) { return letter == ','; });
  for (const std::string& item : items) member->get_array().emplace_back(item);
}

// vLLM's scripts and files say "None", or nothing, for a setting that is left out.
bool IsLeftOut(const GivenFlag& given) {
  if (given.flag->only_for == Command::kGenerate || given.flag->name == "api-key") return false;
  const std::vector<std::string>& words = given.value.words;
  return given.keys.empty() && words.size() == 1 && (words[0].empty() || words[0] == "None");
}

// Leaves each flag once, in the place of its last use, with all that its keys have set.
std::vector<GivenFlag> MergeRepeats(const std::vector<GivenFlag>& uses, Notes& notes,
                                    Refusals& refusals) {
  std::vector<GivenFlag> merged;
  for (GivenFlag use : uses) {
    const std::string name = fmt::format("--{}", use.flag->name);
    if (use.abbreviated) {
      notes.push_back(fmt::format("{} is read as --{}{}", use.value.source,
                                  use.negated ? "no-" : "", use.flag->name));
    }
    const auto earlier = std::ranges::find(merged, use.flag, &GivenFlag::flag);
    if (!use.keys.empty()) {
      json::value object = json::object();
      if (earlier != merged.end()) refusals.Try([&] { object = earlier->value.Object(); });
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
    NoteNoEffect(given.value, fmt::format("it is for outrider {}", InfoOn(owner).name),
                 targets.settings.notes);
  } else {
    throw Error(fmt::format("outrider {} does not take {}, which is for outrider {}",
                            InfoOn(command).name, given.value.source, InfoOn(owner).name));
  }
}

// The flags of a YAML file and then those of the command line, less --plugin.
struct Uses {
  std::vector<GivenFlag> flags;
  bool file_names_api_keys = false;
};

// Loads the plugins and the config file that the flags name.
Uses ReadFiles(std::vector<GivenFlag> given_flags, PluginRegistry& plugins, Config& config,
               Refusals& refusals) {
  // First, since a config file may hold their options.
  std::vector<std::string> libraries = LoadPlugins(given_flags, plugins);
  Uses uses;
  if (const GivenFlag* flag = Find(given_flags, "config")) {
    const std::filesystem::path file = flag->value.Text();
    if (IsYamlFile(file)) {
      uses.flags = ReadYamlFlags(file, refusals);
      std::ranges::move(LoadPlugins(uses.flags, plugins), std::back_inserter(libraries));
    } else {
      ConfigFromFile read = ReadConfigFile(file, plugins);
      config = std::move(read.config);
      uses.file_names_api_keys = read.names_api_keys;
    }
  }
  for (const std::string& library : libraries) config.add_plugins(library);
  std::ranges::move(given_flags, std::back_inserter(uses.flags));
  return uses;
}

void ApplyAll(const std::vector<GivenFlag>& flags, Command command, FlagTargets& targets,
              Refusals& refusals) {
  Settings& settings = targets.settings;
  for (const GivenFlag& given : flags) refusals.Try([&] { Apply(given, command, targets); });
  targets.dependent.ApplyTo(settings.config, settings.notes, refusals);
  refusals.Try([&] { targets.log.ApplyTo(settings.config, settings.notes); });
  refusals.Try([&] { targets.quantization.ApplyTo(targets.Model()); });
  targets.speculation.RefuseAbsent(settings.notes, refusals);
  const GivenFlag* chat_template = Find(flags, "chat-template");
  if (settings.generate.raw && chat_template != nullptr && !chat_template->value.from_file) {
    refusals.Add("--raw uses no template, so it cannot go with --chat-template");
  }
}

std::string ExplainAbsentModel(const CommandLine& command_line) {
  std::string text = "no model is given: name a folder or a Hugging Face model after the command";
  for (const GivenFlag& given : command_line.flags) {
    if (given.value.words.size() > 1)
      return text + fmt::format(", since --{} takes all the words after it", given.flag->name);
  }
  return text;
}

}  // namespace

Settings ResolveSettings(const CommandLine& command_line, PluginRegistry& plugins,
                         const std::function<void(Settings&)>& settle_model) {
  const Command command = command_line.command.value();
  FlagTargets targets;
  Settings& settings = targets.settings;
  targets.speculation.AllowMethods(plugins);
  Refusals refusals = command_line.refusals;
  Uses uses = {command_line.flags};
  refusals.Try([&] { uses = ReadFiles(command_line.flags, plugins, settings.config, refusals); });
  ApplyAll(MergeRepeats(uses.flags, settings.notes, refusals), command, targets, refusals);
  // A file that cannot be read may have named it, or an unknown flag taken it for its value.
  if (refusals.IsEmpty() && settings.config.model().path().empty() && command != Command::kPlugins)
    refusals.Add(ExplainAbsentModel(command_line));

  // Only a plan goes on to the model, which may take a download.
  const bool reports_refusals = command == Command::kPlan && !settings.print_config;
  if (!reports_refusals) refusals.ThrowIfAny();
  if (!settle_model || refusals.Try([&] { settle_model(settings); }))
    refusals.Try([&] { targets.speculation.ApplyTo(settings.config, settings.notes); });
  if (!reports_refusals) refusals.ThrowIfAny();
  settings.plan.refusals = std::move(refusals);
  if (command == Command::kServe) ResolveApiKeys(uses.file_names_api_keys, settings);
  return std::move(settings);
}

Settings ResolveClientSettings(const CommandLine& command_line) {
  FlagTargets targets;
  Refusals refusals = command_line.refusals;
  for (const GivenFlag& given : command_line.flags)
    refusals.Try([&] { given.flag->apply(given.value, targets); });
  refusals.ThrowIfAny();
  return std::move(targets.settings);
}

}  // namespace outrider
