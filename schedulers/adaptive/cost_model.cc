#include "cost_model.h"

#include <algorithm>
#include <cmath>

namespace outrider::adaptive {
namespace {

constexpr double kCorrection = 0.05;

// Bounded, since one step may have been held up by anything.
double Change(double measured, double predicted) {
  return predicted > 0 ? kCorrection * std::clamp(measured / predicted - 1, -0.5, 0.5) : 0;
}

}  // namespace

int CostModel::Bucket(double rows) const {
  const auto whole = static_cast<int>(std::ceil(rows - 1e-6));
  return sizes != nullptr && whole > 0 ? sizes->RowBucket(whole) : whole;
}

double CostModel::TargetSeconds(const StepLoad& load, double expert_share) const {
  if (load.rows <= 0) return 0;
  // A device that pads nothing runs a fraction of a row as often as that fraction says.
  const int bucket = Bucket(load.rows);
  const double products = target.At(Bucket(bucket - 1) == bucket - 1 ? load.rows : bucket);
  return pace * (products * (1 - logits_share * (1 - load.logit_rows / load.rows)) +
                 expert_seconds * expert_share + StateSeconds(load) + key_seconds * load.keys +
                 pair_seconds * load.pairs);
}

double CostModel::ProposingSeconds(const StepLoad& load) const {
  const ProposerCosts& costs = proposers[load.stage];
  // Its attention is taken to be like the target's, but smaller.
  const double keys = load.draft_keys + load.catch_up_pairs * pair_seconds / key_seconds;
  double seconds = costs.catch_up.At(load.catch_up_rows) + costs.key_seconds * keys;
  for (size_t pass = 0; pass < load.drafting.size() && load.drafting[pass] > 0; ++pass) {
    seconds += (pass == 0 ? costs.first_pass : costs.later_pass).At(load.drafting[pass]);
  }
  return pace * seconds;
}

double CostModel::FixedSeconds(int requests) const {
  StepLoad lone;
  lone.AddChunk(1, 1, 1);
  // Once most experts are read anyway, they are like a dense model's weights.
  const double share = experts.Share(requests, requests);
  const double growth = experts.Share(2 * requests, 2 * requests) - share;
  return Seconds(lone) +
         pace * expert_seconds * std::max(share - growth - experts.Share(1, 1), 0.0);
}

// Each part takes its share of the error.
void CostModel::Correct(const StepLoad& load, const StepTimes& times) {
  // A replay runs after the timed phases.
  const double scoring = times.score_seconds + times.verify_seconds + pace * ReplaySeconds(load);
  const double rest = times.seconds - scoring - times.propose_seconds;
  host.Adjust(load.requests, Change(rest, host.At(load.requests)));

  if (const double predicted = ProposingSeconds(load); predicted > 0) {
    ProposerCosts& costs = proposers[load.stage];
    const double change = Change(times.propose_seconds, predicted);
    const double per_second = change * pace / predicted;
    costs.first_pass.Adjust(load.drafting[0], change);
    costs.later_pass.Adjust(load.drafting[1], change);
    costs.catch_up.Adjust(load.catch_up_rows, per_second * costs.catch_up.At(load.catch_up_rows));
    costs.key_seconds *= 1 + per_second * costs.key_seconds * load.draft_keys;
  }

  // By the experts that it really read, so that the luck of its routing teaches nothing.
  const double predicted = TargetSeconds(load, times.expert_share);
  const double change = Change(scoring, predicted);
  double products_share = 1;
  const auto correct = [&](double& factor, double seconds) {
    const double share = pace * seconds / predicted;
    factor *= 1 + change * share;
    products_share -= share;
  };
  correct(key_seconds, key_seconds * load.keys);
  correct(pair_seconds, pair_seconds * load.pairs);
  correct(expert_seconds, expert_seconds * times.expert_share);
  correct(state_seconds, StateSeconds(load));
  target.Adjust(Bucket(load.rows), change * products_share);
  experts.Correct(load.requests, load.rows, times.expert_share);
  pace *= 1 + 2 * change;
}

}  // namespace outrider::adaptive
