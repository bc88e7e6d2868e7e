#pragma once

#include <array>
#include <map>
#include <utility>

#include "core/loader/plugin_registry.h"
#include "outrider/config.pb.h"

namespace outrider::check {

inline constexpr int kMostTogether = 3;

// How the scheduler brings one situation about.
struct Staging {
  // Most requests at once, up to kMostTogether.
  int together = 1;
  // Most tokens of a prompt, or of a proposer's backlog, in a step. 0 means as many as fit.
  int chunk = 0;
  // A request is preempted once, when its answer has this many tokens. 0 means never.
  int preempt_at = 0;
  // Whether it asks for no draft in two steps out of four.
  bool pauses = false;
  // If not, every draft is dropped, so that the next is asked for one token later.
  bool verifies = false;
  // By prompt: the length at which it is preempted, as in an earlier run, or 0.
  std::array<int, kMostTogether> preempt_lengths = {};
};

// A request's id tells its prompt.
constexpr int PromptOf(RequestId id) { return static_cast<int>(id % kMostTogether); }

// A prompt, and its request's length when a draft was asked for.
using DraftPlace = std::pair<int, int>;

struct Script {
  Staging staging;
  // Of size 1 where none was offered.
  std::map<DraftPlace, Draft> drafts;
  std::array<int, kMostTogether> preempt_lengths = {};
};

// Changes `config` to an exact verifier and a scheduler that follows `script` and records in it.
// `script` must outlive the engine.
void UseScript(Script& script, Config& config, PluginRegistry& plugins);

}  // namespace outrider::check
