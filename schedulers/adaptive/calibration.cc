#include "calibration.h"

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

namespace outrider::adaptive {
namespace {

using Trial = std::vector<TrialRequest>;
using Points = std::map<int, double>;

// Sizes up to this are always measured.
constexpr int kFewRows = 8;
constexpr int kLongContext = 1024;
constexpr int kPromptTokens = 64;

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
        seconds_(seconds),
        model_{.sizes = context.sizes} {
    for (int rows = 1; knots_.empty() || knots_.back() < pass_.rows; rows += rows / 16 + 1) {
      knots_.push_back(rows = model_.Bucket(std::min(rows, pass_.rows)));
    }
  }

  CostModel Run() && {
    // Each stage may go on until this share of the time is spent.
    deadline_ = 0.35 * seconds_;
    MeasureDoublings();
    deadline_ = 0.5 * seconds_;
    MeasureContext();
    MeasureCatchUp();
    deadline_ = 0.7 * seconds_;
    MeasureDepths();
    deadline_ = seconds_;
    for (const int rows : knots_) {
      if (!target_.contains(rows) && Affords(rows)) MeasureRows(rows, 0);
    }
    model_.target = Curve(knots_, target_);
    model_.host = Curve(Doublings(pass_.requests), host_);
    FitPasses();
    return std::move(model_);
  }

 private:
  bool Affords(int rows) const { return spent_ + Curve({rows}, target_).At(rows) < deadline_; }

  // The least of a few runs, or of one if it is long and not the first.
  std::optional<StepTimes> Time(const Trial& trial, bool with_care) {
    std::optional<StepTimes> best;
    for (int run = 0; run < 3; ++run) {
      const std::optional<StepTimes> times = timer_.Time(trial);
      if (!times) return std::nullopt;
      spent_ += times->seconds;
      if (!best) best = times;
      for (const auto part : {&StepTimes::seconds, &StepTimes::propose_seconds,
                              &StepTimes::score_seconds, &StepTimes::verify_seconds}) {
        (*best).*part = std::min((*best).*part, (*times).*part);
      }
      const double brief = seconds_ / (with_care ? 100 : 1000);
      if (times->seconds > brief && (run > 0 || !with_care)) break;
    }
    return best;
  }

  // As many requests as may decode, with the other rows as their drafts, or as prompts once there
  // are no logits left.
  Trial Decoding(int rows, int depth) const {
    const int scored = std::min(rows, pass_.logit_rows);
    const int prompts = CeilDiv(rows - scored, PromptTokens());
    const int prompt_pages = prompts * PagesFor(PromptTokens());
    int requests = std::min({scored - prompts, pass_.requests - prompts, pages_ - prompt_pages});
    if (requests < 1) return {};
    const int nodes = scored - prompts;
    const int request_pages = PagesFor(2 + std::max(depth, CeilDiv(nodes, requests)));
    requests = std::max(std::min(requests, (pages_ - prompt_pages) / request_pages), 1);
    Trial trial = Prompts(rows - nodes);
    for (int i = 0; i < requests; ++i) {
      trial.push_back({.depth = depth, .nodes = (nodes + i) / requests});
    }
    return trial;
  }

  int PromptTokens() const { return std::clamp(pass_.context - 2, 2, kPromptTokens); }
  Trial Prompts(int rows) const {
    Trial trial;
    for (int count = CeilDiv(rows, PromptTokens() + 1); count > 0; --count) {
      const int tokens = rows / count;
      trial.push_back({.length = tokens, .tokens = tokens});
      rows -= tokens;
    }
    return trial;
  }

  // A trial with a request for each row times a proposer's passes too.
  void MeasureRows(int rows, int depth) {
    const Trial trial = Decoding(rows, rows <= pass_.requests ? depth : 0);
    const std::optional<StepTimes> times = Time(trial, rows <= kFewRows);
    if (!times) return;
    const double unscored = std::max(rows - pass_.logit_rows, 0) / static_cast<double>(rows);
    Keep(target_, model_.Bucket(rows), Scoring(*times) / (1 - model_.logits_share * unscored));
    if (std::ssize(trial) != rows) return;
    Keep(host_, rows, times->seconds - Scoring(*times) - times->propose_seconds);
    if (depth > 0) Keep(proposing_[depth], rows, times->propose_seconds);
  }

  static void Keep(Points& points, int count, double seconds) {
    double& kept = points.try_emplace(count, seconds).first->second;
    kept = std::min(kept, seconds);
  }

  void MeasureDoublings() {
    for (const int rows : Doublings(pass_.rows)) {
      if (rows > kFewRows && !Affords(rows)) break;
      if (rows > pass_.logit_rows && model_.logits_share == 0) MeasureLogits();
      MeasureRows(rows, 1);
    }
    if (model_.logits_share == 0) MeasureLogits();
  }

  void MeasureLogits() {
    if (target_.empty()) return;
    const auto [rows, with_logits] = *target_.rbegin();
    if (rows <= kFewRows || !Affords(rows)) return;
    if (const auto times = Time(Prompts(rows), false)) {
      model_.logits_share = std::clamp(1 - Scoring(*times) / with_logits, 1e-3, 0.9);
    }
  }

  // From the same requests with short and with long texts.
  void MeasureContext() {
    const int nodes = std::min({depth_ + 1, 4, pass_.logit_rows});
    const int length =
        std::min({kLongContext, pass_.context - nodes - 1, pages_ * kPageTokens - nodes});
    if (length <= 2) return;
    int requests =
        std::min({pass_.requests, pass_.logit_rows / nodes, pages_ / PagesFor(length + nodes)});
    // Few keys cost mostly latency, which says little of many.
    while (requests > 1 && (requests > 64 || !Affords(4 * requests * nodes))) requests /= 2;
    const auto added = [&](int rows) {
      const auto near = Time(Trial(requests, {2, 1, 1, rows}), false);
      const auto far = Time(Trial(requests, {length, 1, 1, rows}), true);
      if (!near || !far) return StepTimes{};
      const double keys = requests * (length - 2.0);
      return StepTimes{.propose_seconds = (far->propose_seconds - near->propose_seconds) / keys,
                       .score_seconds = (Scoring(*far) - Scoring(*near)) / keys};
    };
    const StepTimes one = added(1);
    const double several = nodes > 1 ? added(nodes).score_seconds : one.score_seconds;
    // Neither may be 0, which Correct could not raise.
    const double per_key = std::max({one.score_seconds, several / nodes, 1e-12});
    model_.pair_seconds =
        std::clamp((several - per_key) / std::max(nodes - 1, 1), 0.01 * per_key, 0.99 * per_key);
    model_.key_seconds = per_key - model_.pair_seconds;
    model_.draft_key_seconds = std::max(one.propose_seconds, 1e-3 * per_key);
  }

  void MeasureCatchUp() {
    if (!proposing_[1].contains(1)) return;
    const int most = std::min({pass_.rows, pass_.context - 3, pages_ * kPageTokens - 2});
    Points points;
    double last = 0;
    for (int rows = std::min(kFewRows, most); rows > 1; rows = std::min(8 * rows, most)) {
      if (!points.empty() && spent_ + 8 * last > deadline_) break;
      const auto times = Time({{.length = rows, .depth = 1, .catch_up = rows}}, points.empty());
      // Past its context, a proposer does nothing at all.
      if (!times || times->propose_seconds < last / 2) break;
      last = times->propose_seconds;
      points[rows - 1] = last - proposing_[1].at(1);
      if (rows == most) break;
    }
    model_.catch_up = Curve(Doublings(pass_.rows), points);
  }

  void MeasureDepths() {
    std::vector<int> depths = Doublings(depth_);
    std::ranges::reverse(depths);
    for (const int depth : depths) {
      if (depth == 1) continue;
      for (const int requests : Doublings(pass_.requests)) {
        if ((requests == 1 && depth == depth_) || Affords(requests)) MeasureRows(requests, depth);
      }
    }
  }

  // Passes between two measured depths share their difference evenly. Where only the first pass was
  // timed for many requests, later ones are taken to grow as it does.
  void FitPasses() {
    const std::vector<int> counts = Doublings(pass_.requests);
    const Curve first(counts, proposing_[1]);
    model_.passes.assign(1, first);
    int known = 1;
    for (const auto& [depth, measured] : proposing_) {
      if (depth == 1 || measured.empty()) continue;
      Points each;
      double growth = 1;
      for (const int count : counts) {
        double before = 0;
        for (const Curve& pass : model_.passes) before += pass.At(count);
        if (const auto found = measured.find(count); found != measured.end()) {
          growth = std::max(found->second - before, 0.0) / (depth - known) / first.At(count);
        }
        each[count] = growth * first.At(count);
      }
      model_.passes.resize(depth, Curve(counts, each));
      known = depth;
    }
    model_.passes.resize(depth_, model_.passes.back());
  }

  StepTimer& timer_;
  PassLimits pass_;
  int depth_;
  int pages_;
  double seconds_;
  double spent_ = 0;
  double deadline_ = 0;
  CostModel model_;
  // Every bucket of rows, or sizes about a sixteenth apart.
  std::vector<int> knots_;
  Points target_;
  Points host_;
  // By depth, and then by requests.
  std::map<int, Points> proposing_;
};

}  // namespace

CostModel MeasureCosts(StepTimer& timer, const HostContext& context, double seconds) {
  return Calibration(timer, context, seconds).Run();
}

}  // namespace outrider::adaptive
