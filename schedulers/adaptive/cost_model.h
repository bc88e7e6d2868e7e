#pragma once

#include <array>
#include <vector>

#include "curve.h"
#include "outrider/device_sizes.h"
#include "outrider/scheduler.h"

namespace outrider::adaptive {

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
  // Rows of drafted tokens.
  void AddNodes(int length, double nodes) {
    rows += nodes;
    logit_rows += nodes;
    pairs += nodes * length;
  }
  // A request takes part in a proposer's pass, counted from 0.
  void AddDraftPass(int length, int pass, int sign = 1) {
    drafting[pass] += sign;
    draft_keys += sign * length;
  }
  // All that an assignment asks of the proposers. A `sign` of -1 takes it back.
  void AddProposing(int length, const Assignment& assignment, int sign = 1);

  int requests = 0;
  double rows = 0;
  double logit_rows = 0;
  // Attention reads keys, and scores pairs of a row and a key.
  double keys = 0;
  double pairs = 0;

  std::array<int, kMaxDraftNodes> drafting = {};
  double draft_keys = 0;
  // Beyond the one row that each request has in the first pass.
  double catch_up_rows = 0;
  bool asks_leaders = false;
};

// What steps cost on this device, with this model and these proposers. All zero until it is
// calibrated.
struct CostModel {
  double Seconds(const StepLoad& load) const {
    return TargetSeconds(load) + ProposingSeconds(load) + host.At(load.requests);
  }
  // Scoring and verifying.
  double TargetSeconds(const StepLoad& load) const;
  double ProposingSeconds(const StepLoad& load) const;
  double CatchUpSeconds(int rows) const { return pace * catch_up.At(rows); }
  // Moves toward what a step really took.
  void Correct(const StepLoad& load, const StepTimes& times);

  // The rows that the device runs for so many.
  int Bucket(double rows) const;

  const DeviceSizes* sizes = nullptr;
  // By rows, all with logits and with hardly any keys.
  Curve target;
  // The share of that which a row with no logits saves.
  double logits_share = 0;
  double key_seconds = 0;
  double pair_seconds = 0;
  // Each pass of the proposers, by the requests in it.
  std::vector<Curve> passes;
  Curve catch_up;
  double draft_key_seconds = 0;
  // Of the leading proposers, in a step that asks no other. The first pass includes it.
  double lead_seconds = 0;
  // The rest of a step, by its requests.
  Curve host;
  // Multiplies all device time. It follows quickly what slows everything alike, such as a clock or
  // a busy machine, so that the sizes in use do not come to look dearer than the others.
  double pace = 1;
};

}  // namespace outrider::adaptive
