#pragma once

#include <map>
#include <string>
#include <string_view>

#include "core/loader/plugin_registry.h"
#include "outrider/config.pb.h"
#include "server/setup/flags/flag_value.h"
#include "server/setup/flags/settings.h"

namespace outrider {

inline constexpr std::string_view kDraftModel = "outrider.draft_model.DraftModelConfig";
inline constexpr std::string_view kDFlash = "outrider.dflash.DFlashConfig";
inline constexpr std::string_view kEagle = "outrider.eagle.EagleConfig";
inline constexpr std::string_view kMtp = "outrider.mtp.MtpConfig";
inline constexpr std::string_view kSuffix = "outrider.suffix.SuffixConfig";

// Gathers what the command line says about speculation, under the keys of vLLM's
// --speculative-config, and turns it into proposers, a verifier and draft limits. Every method
// throws Error, naming the flag.
class SpeculationFlags {
 public:
  // Lets `method` name a proposer of these, which must outlive it.
  void AllowMethods(const PluginRegistry& plugins) { plugins_ = &plugins; }
  // Refuses a key that is set already, unless this overrides a file.
  void Set(const std::string& key, const FlagValue& value);

  // For a proposer that the flags choose, if nothing sets the key.
  void SetDefault(const std::string& key, const FlagValue& value) { defaults_[key] = value; }

  // Sets the keys of a --speculative-config object.
  void SetFromJson(const FlagValue& value);

  // Has draft models load as the target does.
  void ShareLoadFormat() { share_load_format_ = true; }

  // Refuses each method and key that Outrider lacks, and notes the harmless ones. Call it before
  // ApplyTo. It alone throws nothing.
  void RefuseAbsent(Notes& notes, Refusals& refusals) const;

  // A model or a method replaces the proposers of `config`; other keys adjust those that it has.
  // The shipped plugins must be loaded, since they define the options.
  void ApplyTo(Config& config, Notes& notes);

 private:
  const FlagValue* Find(const std::string& key) const;
  std::string_view PluginFor(const FlagValue& method) const;
  void ChoosePlugin(std::string_view type, Config& config);
  void ChooseProposer(Config& config);
  void ChooseVerifier(Config& config) const;
  void ChooseScheduler(Config& config, Notes& notes) const;
  void SetSyntheticAcceptance(Config& config) const;
  void SetPluginOptions(Config& config, Notes& notes) const;
  void SetTaps(Config& config, Notes& notes) const;
  void SetDraftQuantizers(Config& config, Notes& notes) const;
  void SetDraftLengths(Config& config, Notes& notes) const;

  std::map<std::string, FlagValue> values_;
  std::map<std::string, FlagValue> defaults_;
  const PluginRegistry* plugins_ = nullptr;
  // All keys of --speculative-config. Some may be fields of such a proposer's options.
  std::map<std::string, FlagValue> json_keys_;
  bool share_load_format_ = false;
};

}  // namespace outrider
