#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/commands/plan/break_even.h"
#include "server/commands/plan/capacity.h"

namespace outrider::plan {

struct Planned {
  const Config& config;
  const PluginRegistry& plugins;
  ModelLibrary& models;
  // What the server would make of the config.
  const Capacity& capacity;
  const Card& card;
  int request_tokens;
};

struct BreakEvenAt {
  Load load;
  // Absent if drafting never pays.
  std::optional<BreakEven> even;
};

// A draft model on rank 0 alone, or spread over all ranks.
struct DraftPlacement {
  int ranks = 1;
  bool is_as_given = false;
  double weights_on_one_gpu = 0;
  Capacity capacity;
  // For one request, and drafts of full length.
  BreakEvenAt alone;
};

struct ProposerAdvice {
  std::string name;
  // Empty if it has no files of its own.
  std::string model;
  // Sentences on its size and its tokenizer.
  std::vector<std::string> notes;
  // By requests, and then by draft length.
  std::vector<BreakEvenAt> break_even;
  // Empty unless it is a draft model, and the target has several ranks.
  std::vector<DraftPlacement> placements;
};

// On one of the config's proposers. Throws Error.
ProposerAdvice AdviseOnProposer(const Planned& planned, int index);

// The total and the active weights of a mixture.
std::string DescribeExperts(const ModelShape& shape, const Footprint& part);

}  // namespace outrider::plan
