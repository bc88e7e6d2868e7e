#pragma once

#include <array>

#include "curve.h"
#include "expert_use.h"
#include "outrider/device_sizes.h"
#include "outrider/scheduler.h"

namespace outrider::adaptive {

// The parts of a list of proposers that a plan can ask: see RequestView::lead_depth. Each is priced
// as one proposer, in the same way. To ask the whole list is to ask its leaders too.
enum Stage { kLeaders, kWholeList, kStages };

// The work of a step. Counts may be expectations.
struct StepLoad {
  // A request's rows of known tokens, which end at `length`.
  void AddChunk(int length, int tokens, int chunk_logit_rows) {
    ++requests;
    rows += tokens;
    logit_rows += chunk_logit_rows;
    keys += length;
    pairs += tokens * (length - (tokens - 1) / 2.0);
  }
  // Rows that a request has again, beside its own, and which end at `length`.
  void AddReplay(int length, int tokens) {
    AddChunk(length, tokens, 0);
    --requests;
  }
  // Rows of drafted tokens.
  void AddNodes(int length, double nodes) {
    rows += nodes;
    logit_rows += nodes;
    pairs += nodes * length;
  }
  // A request takes part in a proposer's passes from `first` to before `end`.
  void AddPasses(int length, int first, int end) {
    for (int pass = first; pass < end; ++pass) ++drafting[pass];
    draft_keys += static_cast<double>(end - first) * length;
  }
  // Rows that end at `length`, beyond the one that each request has in the first pass.
  void AddCatchUp(int length, int tokens) {
    catch_up_rows += tokens;
    catch_up_pairs += tokens * (length - tokens / 2.0);
  }

  int requests = 0;
  // Those of them that have a draft.
  double drafts = 0;
  double rows = 0;
  double logit_rows = 0;
  // Attention reads keys, and scores pairs of a row and a key.
  double keys = 0;
  double pairs = 0;

  Stage stage = kWholeList;
  std::array<int, kMaxDraftNodes> drafting = {};
  double draft_keys = 0;
  double catch_up_rows = 0;
  double catch_up_pairs = 0;
};

struct ProposerCosts {
  // By the requests in it. Later passes cost nothing where the first gives every depth.
  Curve first_pass;
  Curve later_pass;
  Curve catch_up;
  double key_seconds = 0;
};

// What steps cost on this device, with this model and these proposers.
struct CostModel {
  double Seconds(const StepLoad& load) const {
    return TargetSeconds(load) + ProposingSeconds(load) + host.At(load.requests);
  }
  // Scoring, verifying, and taking accepted paths into recurrent states.
  double TargetSeconds(const StepLoad& load) const {
    return TargetSeconds(load, experts.Share(load.requests, load.rows));
  }
  double TargetSeconds(const StepLoad& load, double expert_share) const;
  // A state is read and written. With a draft it is only read, and then both again.
  double StateSeconds(const StepLoad& load) const {
    return state_seconds * (load.requests + load.drafts / 2);
  }
  double ReplaySeconds(const StepLoad& load) const { return state_seconds * load.drafts; }
  // Whether all that fits the same bucket costs the same, but for its keys.
  bool PadsForFree() const { return expert_seconds == 0 && state_seconds == 0; }
  double ProposingSeconds(const StepLoad& load) const;
  double CatchUpSeconds(int length, int tokens) const {
    StepLoad load;
    load.AddCatchUp(length, tokens);
    return ProposingSeconds(load);
  }
  // The part of a step for so many requests that would not grow with more of them.
  double FixedSeconds(int requests) const;
  // Moves toward what a step really took.
  void Correct(const StepLoad& load, const StepTimes& times);
  // The rows that the device runs for so many.
  int Bucket(double rows) const;

  const DeviceSizes* sizes = nullptr;
  // By rows, all with logits, and with hardly any keys, experts or states.
  Curve target;
  // The share of a row's cost that it saves with no logits.
  double logits_share = 0;
  // For reading all of a mixture's experts, and for one request's recurrent state.
  double expert_seconds = 0;
  double state_seconds = 0;
  ExpertUse experts;
  double key_seconds = 0;
  double pair_seconds = 0;
  std::array<ProposerCosts, kStages> proposers;
  // The share that a proposer which observes on demand adds to a prompt's time.
  double observing_share = 0;
  // The rest of a step, by its requests.
  Curve host;
  // Multiplies all device time. It follows quickly what slows everything alike, such as a clock or
  // a busy machine, so that the sizes in use do not come to look dearer than the others.
  double pace = 1;
};

}  // namespace outrider::adaptive
