#include "cost_model.h"

#include <algorithm>
#include <cmath>

namespace outrider::adaptive {
namespace {

constexpr double kPaceRate = 0.1;
constexpr double kPartRate = 0.05;

// Bounded, since one step may have been held up by anything.
double RelativeError(double measured, double predicted) {
  return predicted > 0 ? std::clamp(measured / predicted - 1, -0.5, 0.5) : 0;
}

}  // namespace

void StepLoad::AddProposing(int length, const Assignment& assignment, int sign) {
  const int depth = assignment.depth > 0 || assignment.catch_up == 0 ? assignment.depth : 1;
  for (int pass = 0; pass < depth; ++pass) AddDraftPass(length, pass, sign);
  catch_up_rows += sign * std::max(assignment.catch_up - 1, 0);
  asks_leaders |= assignment.lead_depth > 0;
}

int CostModel::Bucket(double rows) const {
  const auto whole = static_cast<int>(std::ceil(rows - 1e-6));
  return sizes != nullptr && whole > 0 ? sizes->RowBucket(whole) : whole;
}

double CostModel::TargetSeconds(const StepLoad& load) const {
  if (load.rows <= 0) return 0;
  const double saved = logits_share * (1 - load.logit_rows / load.rows);
  // A device that pads nothing runs a fraction of a row as often as that fraction says.
  const int bucket = Bucket(load.rows);
  const double rows =
      Bucket(bucket - 1) == bucket - 1 ? std::min<double>(load.rows, bucket) : bucket;
  return pace *
         (target.At(rows) * (1 - saved) + key_seconds * load.keys + pair_seconds * load.pairs);
}

double CostModel::ProposingSeconds(const StepLoad& load) const {
  if (load.asks_leaders && load.drafting[0] == 0) return lead_seconds;
  double seconds = catch_up.At(load.catch_up_rows) + draft_key_seconds * load.draft_keys;
  for (size_t pass = 0; pass < passes.size() && load.drafting[pass] > 0; ++pass) {
    seconds += passes[pass].At(load.drafting[pass]);
  }
  return pace * seconds;
}

// Each part takes its share of the error.
void CostModel::Correct(const StepLoad& load, const StepTimes& times) {
  const double scoring = times.score_seconds + times.verify_seconds;
  const double rest = times.seconds - scoring - times.propose_seconds;
  host.Adjust(load.requests, kPartRate * RelativeError(rest, host.At(load.requests)));

  if (load.asks_leaders && load.drafting[0] == 0) {
    // Noise only adds time, so it falls faster than it rises.
    lead_seconds = lead_seconds == 0
                       ? times.propose_seconds
                       : std::lerp(lead_seconds, std::min(times.propose_seconds, 2 * lead_seconds),
                                   times.propose_seconds < lead_seconds ? 0.5 : kPaceRate);
  } else if (const double predicted = ProposingSeconds(load); predicted > 0) {
    const double step = kPartRate * RelativeError(times.propose_seconds, predicted);
    for (size_t pass = 0; pass < passes.size(); ++pass)
      passes[pass].Adjust(load.drafting[pass], step);
    catch_up.Adjust(load.catch_up_rows, step * pace * catch_up.At(load.catch_up_rows) / predicted);
    draft_key_seconds *= 1 + step * pace * draft_key_seconds * load.draft_keys / predicted;
  }

  const double predicted = TargetSeconds(load);
  if (predicted <= 0) return;
  const double error = RelativeError(scoring, predicted);
  const double keys_share = pace * key_seconds * load.keys / predicted;
  const double pairs_share = pace * pair_seconds * load.pairs / predicted;
  target.Adjust(Bucket(load.rows), kPartRate * error * (1 - keys_share - pairs_share));
  key_seconds *= 1 + kPartRate * error * keys_share;
  pair_seconds *= 1 + kPartRate * error * pairs_share;
  pace *= 1 + kPaceRate * error;
}

}  // namespace outrider::adaptive
