#pragma once

#include <string>

#include "server/commands/plan/capacity.h"

namespace outrider::plan {

struct Planned {
  const Config& config;
  ModelLibrary& models;
  // Of the target's weights, and what the server would make of that.
  const std::string& precision;
  const Capacity& capacity;
  const Card& card;
  int request_tokens;
};

// Lines on one of the config's proposers: its size, its tokenizer and its break-even acceptance.
std::string AdviseOnProposer(const Planned& planned, int index);

// The total and the active weights of a mixture.
std::string DescribeExperts(const ModelShape& shape, const Footprint& part);

}  // namespace outrider::plan
