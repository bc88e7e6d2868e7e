// What `outrider plan` works out, before it is put into words or JSON.
#pragma once

#include <string>
#include <vector>

#include "core/loader/plugin_registry.h"
#include "server/commands/plan/capacity.h"
#include "server/commands/plan/proposer_advice.h"
#include "server/commands/plan/variants.h"
#include "server/setup/flags/settings.h"

namespace outrider::plan {

struct PlannedVariant {
  Variant variant;
  Capacity capacity;
};

struct Findings {
  const PlannedVariant& AsGiven() const;

  std::string model;
  Card card{};
  int ranks = 1;
  int replicas = 1;
  int request_tokens = 0;
  std::vector<PlannedVariant> variants;
  // Sentences on the settings as given.
  std::vector<std::string> warnings;
  std::vector<std::string> notes;
  // The precision that the advice is for: as given if that fits, and else the first that does.
  std::string advised_precision;
  std::vector<ProposerAdvice> proposers;
};

// Needs no GPU, and fetches no weights. Throws Error if the model or the settings cannot be
// planned.
Findings Examine(const Settings& settings, const PluginRegistry& plugins);

}  // namespace outrider::plan
