#include "server/setup/named_target.h"

#include <spdlog/spdlog.h>

#include <filesystem>

#include "runtime/checkpoint/config_file.h"
#include "runtime/checkpoint/files.h"
#include "server/setup/assembly/assembly.h"
#include "server/setup/flags/plugin_options.h"
#include "server/setup/flags/speculation_flags.h"

namespace outrider {

void ServeTargetOfHead(Config& config) {
  const ModelConfig head = config.model();
  if (head.path().empty()) return;
  const std::filesystem::path folder =
      LocateModel(head.path(), head.revision(), ModelFiles::kDescription, HubSettingsFor(config));
  if (!IsListed(folder / "config.json")) return;
  const ConfigFile file(folder, "");
  const JsonField speculators = file.Root()["speculators_config"];
  if (!speculators.IsSet()) return;

  const JsonField name = speculators["verifier"]["name_or_path"];
  const std::string target(name.String(""));
  constexpr std::string_view kRemedy = "serve the target, with this head as --speculative-model";
  if (target.empty()) name.Fail(fmt::format("names no target: {}", kRemedy));
  if (folder != head.path() && IsListed(target)) {
    name.Fail(
        fmt::format("is a path on this machine, which a download may not choose: {}", kRemedy));
  }
  spdlog::info("{} is a head, so it drafts for its target, {}", head.path(), target);

  google::protobuf::Any& options = *config.add_proposers() = MakeOptions(kEagle);
  SetOption(options, "model.path", head.path());
  SetOption(options, "model.revision", head.revision());
  SetOption(options, "model.load_format", ModelConfig::LoadFormat_Name(head.load_format()));
  config.mutable_model()->set_path(target);
  config.mutable_model()->clear_revision();
  if (config.server().served_model_names().empty()) {
    config.mutable_server()->add_served_model_names(head.path());
  }
  const std::vector<JsonField> methods = speculators["proposal_methods"].ItemsIfSet();
  if (config.engine().has_num_speculative_tokens() || methods.empty()) return;
  if (const JsonField tokens = methods.front()["speculative_tokens"]; tokens.IsSet()) {
    config.mutable_engine()->set_num_speculative_tokens(
        static_cast<int>(tokens.Integer(1, kMaxDraftNodes - 1)));
  }
}

}  // namespace outrider
