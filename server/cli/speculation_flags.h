#pragma once

#include <map>
#include <string>

#include "outrider/config.pb.h"
#include "server/cli/flag_value.h"

namespace outrider {

// Gathers what the command line says about speculation, under the keys of vLLM's
// --speculative-config, and turns it into proposers and a verifier. Every method throws Error,
// naming the flag.
class SpeculationFlags {
 public:
  // Refuses a key that is set already.
  void Set(const std::string& key, FlagValue value);

  // Sets the keys of a --speculative-config object.
  void SetFromJson(const FlagValue& value);

  // Has draft models load as the target does.
  void ShareLoadFormat() { share_load_format_ = true; }

  // A model or a method replaces the proposers of `config`; other keys adjust those that it has.
  // The shipped plugins must be loaded, since they define the proposers' options.
  void ApplyTo(Config& config) const;

 private:
  const FlagValue* Find(const std::string& key) const;
  void ChooseProposer(Config& config) const;
  void ChooseVerifier(Config& config) const;

  std::map<std::string, FlagValue> values_;
  bool share_load_format_ = false;
};

}  // namespace outrider
