#include "calibration.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <vector>

namespace outrider::adaptive {
namespace {

using Trial = std::vector<TrialRequest>;
using Points = std::map<int, double>;

// Sizes up to this are always measured.
constexpr int kFewRows = 8;
// Enough keys that they cost more than their latency.
constexpr int kManyKeys = 1024;
// Of a row's time, the most that is put down to experts or states.
constexpr double kMostOfOneRow = 0.9;

double Scoring(const StepTimes& times) { return times.score_seconds + times.verify_seconds; }

// 1, 2, 4 and so on, and `most`.
std::vector<int> Doublings(int most) {
  std::vector<int> sizes;
  for (int size = 1; size < most; size *= 2) sizes.push_back(size);
  sizes.push_back(most);
  return sizes;
}

class Calibration {
 public:
  Calibration(StepTimer& timer, const HostContext& context, double seconds)
      : timer_(timer),
        pass_(context.limits.pass),
        depth_(context.limits.draft_depth),
        pages_(context.page_count - 1),
        has_states_(context.has_states),
        seconds_(seconds),
        model_{.sizes = context.sizes, .key_seconds = 1e-12} {}

  // Each part may go on until a share of the time is spent.
  CostModel Run() && {
    deadline_ = 0.5 * seconds_;
    MeasurePasses(kWholeList);
    deadline_ = 0.7 * seconds_;
    MeasurePasses(kLeaders);
    MeasureContext();
    MeasureCatchUp();
    PriceExperts();
    if (has_states_) MeasureStates();
    MeasureSavings();
    deadline_ = seconds_;
    // Its launches weigh too much in a short prompt.
    if (const int rows = pass_.rows / 2; model_.observing_share > 0 && Affords(2 * rows))
      TimePrompt(rows);
    // Every bucket of rows, or sizes about a sixteenth apart.
    std::vector<int> knots;
    for (int rows = 1; knots.empty() || knots.back() < pass_.rows; rows += rows / 16 + 1) {
      knots.push_back(rows = model_.Bucket(std::min(rows, pass_.rows)));
    }
    for (const std::vector<int>& sizes : {Doublings(pass_.logit_rows), knots}) {
      for (const int rows : sizes) {
        if (!target_.contains(rows) && Affords(rows)) TimeRows(rows);
      }
    }
    FitTarget(knots);
    model_.host = Curve(Doublings(pass_.requests), host_);
    return std::move(model_);
  }

 private:
  bool Affords(int rows) const { return spent_ + Curve({rows}, target_).At(rows) < deadline_; }

  // Noise only adds time, so this is the least of up to three runs. A long one is run again only
  // if it is small, since all else is estimated from those.
  std::optional<StepTimes> Time(const Trial& trial) {
    std::optional<StepTimes> best;
    for (int run = 0; run < 3; ++run) {
      const std::optional<StepTimes> times = timer_.Time(trial);
      if (!times) return std::nullopt;
      spent_ += times->seconds;
      if (!best) best = times;
      for (const auto part :
           {&StepTimes::seconds, &StepTimes::propose_seconds, &StepTimes::score_seconds,
            &StepTimes::verify_seconds, &StepTimes::observe_seconds}) {
        (*best).*part = std::min((*best).*part, (*times).*part);
      }
      if (times->seconds > seconds_ / 1000 && (run > 0 || trial.size() > kFewRows)) break;
    }
    return best;
  }

  // As many requests as may decode, with the other rows as their drafts.
  StepLoad LoadOfRows(int rows) const {
    const int requests = std::min({rows, pass_.requests, pages_});
    return {.requests = requests, .drafts = std::min<double>(rows - requests, requests)};
  }

  std::optional<StepTimes> TimeRows(int rows, TrialRequest each = {}) {
    Trial trial(LoadOfRows(rows).requests, each);
    for (int i = 0; i < std::ssize(trial); ++i) trial[i].nodes = (rows + i) / trial.size();
    const std::optional<StepTimes> times = Time(trial);
    if (!times) return times;
    const auto keep = [](Points& points, int count, double seconds) {
      points[count] = std::min(points.try_emplace(count, seconds).first->second, seconds);
    };
    if (model_.Bucket(rows) == rows) keep(target_, rows, Scoring(*times));
    if (times->expert_share > 0) shares_[rows] = times->expert_share;
    keep(host_, static_cast<int>(trial.size()),
         times->seconds - Scoring(*times) - times->propose_seconds);
    return times;
  }

  std::optional<StepTimes> TimePrompt(int rows) {
    const std::optional<StepTimes> times = Time({{.length = rows, .tokens = rows}});
    if (times) model_.observing_share = times->observe_seconds / Scoring(*times);
    return times;
  }

  // Where later passes were not timed, they are taken to grow as the first does.
  void MeasurePasses(Stage stage) {
    Points first;
    Points later;
    double later_share = 1;
    const auto time = [&](int requests, int depth) {
      return TimeRows(requests, {.depth = depth, .leaders_only = stage == kLeaders});
    };
    for (const int requests : Doublings(pass_.requests)) {
      if (requests > (stage == kLeaders ? 1 : kFewRows) && !Affords(requests)) break;
      const std::optional<StepTimes> one = time(requests, 1);
      if (!one) break;
      const double seconds = first[requests] = std::max(one->propose_seconds, 1e-9);
      const bool goes_deep = depth_ > 1 && (requests == 1 || Affords(4 * requests));
      if (const auto all = goes_deep ? time(requests, depth_) : std::nullopt) {
        later_share = std::max(all->propose_seconds / seconds - 1, 0.0) / (depth_ - 1);
      }
      later[requests] = later_share * seconds;
    }
    model_.proposers[stage] = {Curve(Doublings(pass_.requests), first),
                               Curve(Doublings(pass_.requests), later)};
    // Where no draft fits, any cost will do.
    if (target_.empty()) target_[1] = 1e-3;
  }

  // From the same requests with short and with long texts.
  void MeasureContext() {
    const int nodes = std::min({depth_ + 1, kFewRows / 2, pass_.logit_rows});
    const int length =
        std::min({kManyKeys, pass_.context - nodes - 1, pages_ * kPageTokens - nodes});
    if (length <= 2) return;
    int requests =
        std::min({pass_.requests, pass_.logit_rows / nodes, pages_ / PagesFor(length + nodes)});
    while (requests > 1 && !Affords(16 * requests * nodes)) requests /= 2;
    const auto added = [&](int rows) {
      const auto near = Time(Trial(requests, {2, 1, 1, rows}));
      const auto far = Time(Trial(requests, {length, 1, 1, rows}));
      if (!near || !far) return StepTimes{};
      const double keys = requests * (length - 2.0);
      return StepTimes{.propose_seconds = (far->propose_seconds - near->propose_seconds) / keys,
                       .score_seconds = (Scoring(*far) - Scoring(*near)) / keys};
    };
    const StepTimes one = added(1);
    const double several = added(nodes).score_seconds;
    // None may be 0, which Correct could not raise.
    const double per_key = std::max({one.score_seconds, several / nodes, model_.key_seconds});
    model_.pair_seconds =
        std::clamp((several - per_key) / std::max(nodes - 1, 1), 0.01 * per_key, 0.99 * per_key);
    model_.key_seconds = per_key - model_.pair_seconds;
    model_.proposers[kWholeList].key_seconds = std::max(one.propose_seconds, 1e-3 * per_key);
  }

  void MeasureCatchUp() {
    ProposerCosts& costs = model_.proposers[kWholeList];
    const int most = std::min({pass_.rows, pass_.context - 3, pages_ * kPageTokens - 2});
    Points points;
    double last = 0;
    for (int rows = std::min(kFewRows, most); rows > 1;
         rows = rows == most ? 0 : std::min(4 * rows, most)) {
      if (points.size() > 1 && spent_ + 4 * last > deadline_) break;
      const auto times = Time({{.length = rows, .depth = 1, .catch_up = rows}});
      // Past its context, a proposer does nothing at all.
      if (!times || times->propose_seconds < last / 2) break;
      last = times->propose_seconds;
      points[rows - 1] = last - costs.first_pass.At(1);
    }
    costs.catch_up = Curve(Doublings(pass_.rows), points);
  }

  // Made-up tokens choose their experts evenly, and each alone.
  double ShareOfRows(int rows) const {
    if (shares_.contains(rows)) return shares_.at(rows);
    return shares_.contains(1) ? 1 - std::pow(1 - std::min(shares_.at(1), 1.0), rows) : 0;
  }

  // What a pass took besides its experts and states.
  double Products(double scoring, const StepLoad& load, double expert_share) const {
    return scoring - model_.expert_seconds * expert_share - model_.StateSeconds(load) +
           model_.ReplaySeconds(load);
  }

  // A few rows cost more than one mostly by the experts that they add.
  void PriceExperts() {
    if (!shares_.contains(1)) return;
    const double one = target_[1];
    model_.expert_seconds = kMostOfOneRow * one / shares_[1];
    for (const auto& [rows, seconds] : target_) {
      const double added = ShareOfRows(rows) - shares_[1];
      if (rows < std::min(kFewRows / 2, target_.rbegin()->first) || added <= 0) continue;
      model_.expert_seconds = std::min(model_.expert_seconds, (seconds - one) / added);
    }
    // It may not be 0, which Correct could not raise.
    model_.expert_seconds = std::max(model_.expert_seconds, 0.01 * one);
  }

  // From the same rows in a quarter as many requests.
  void MeasureStates() {
    constexpr int kNodes = 4;
    const auto [rows, alone] = *std::prev(target_.upper_bound(std::min(pass_.requests, 64)));
    const auto times = Time(Trial(rows / kNodes, {.nodes = kNodes}));
    if (!times) return;
    const double saved =
        alone - Scoring(*times) - model_.expert_seconds * (ShareOfRows(rows) - times->expert_share);
    model_.state_seconds = std::clamp(saved / (rows - 0.5 * rows / kNodes), 1e-3 * alone / rows,
                                      kMostOfOneRow * alone / rows);
  }

  void MeasureSavings() {
    const auto [rows, with_logits] = *target_.rbegin();
    if (const auto times = rows > kFewRows ? TimePrompt(rows) : std::nullopt) {
      const double without = Products(Scoring(*times), {.requests = 1}, times->expert_share);
      model_.logits_share = std::clamp(
          1 - without / Products(with_logits, LoadOfRows(rows), ShareOfRows(rows)), 0.0, 0.9);
    }
  }

  void FitTarget(const std::vector<int>& knots) {
    const Curve whole(knots, target_);
    Points products;
    Points shares;
    for (const int rows : knots) {
      const double share = ShareOfRows(rows);
      if (share > 0) shares[rows] = share;
      products[rows] = std::max(Products(whole.At(rows), LoadOfRows(rows), share),
                                (1 - kMostOfOneRow) * whole.At(1));
    }
    model_.target = Curve(knots, products);
    if (!shares.empty()) model_.experts.shares = Curve(knots, shares);
  }

  StepTimer& timer_;
  PassLimits pass_;
  int depth_;
  int pages_;
  bool has_states_;
  double seconds_;
  double spent_ = 0;
  double deadline_ = 0;
  CostModel model_;
  Points target_;
  Points shares_;
  Points host_;
};

}  // namespace

CostModel MeasureCosts(StepTimer& timer, const HostContext& context, double seconds) {
  return Calibration(timer, context, seconds).Run();
}

}  // namespace outrider::adaptive
