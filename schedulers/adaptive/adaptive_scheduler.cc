#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <optional>

#include "adaptive.pb.h"
#include "calibration.h"
#include "outrider/plugin.h"
#include "step_policy.h"

namespace outrider::adaptive {
namespace {

constexpr double kRememberedAnswers = 50;
constexpr double kRememberedSteps = 200;
// Choosing takes time for each request. Where nothing pays, it rests a step for every so many.
constexpr size_t kRequestsForARest = 16;
// What probes save up in good times would be spent at once when the load rises.
constexpr double kMostProbeSteps = 4;

double InRange(const char* field, double value, double most) {
  if (!(value >= 0 && value <= most)) {
    throw Error(fmt::format("adaptive: {} must be from 0 to {}, not {}", field, most, value));
  }
  return value;
}

struct Settings {
  explicit Settings(const AdaptiveConfig& options)
      : margin(InRange("slowdown_margin",
                       options.has_slowdown_margin() ? options.slowdown_margin() : 0.04, 100)),
        probe_share(
            InRange("probe_share", options.has_probe_share() ? options.probe_share() : 0.005, 1)),
        calibration_seconds(
            InRange("calibration_seconds",
                    options.has_calibration_seconds() ? options.calibration_seconds() : 2, 3600)) {}

  double margin;
  double probe_share;
  double calibration_seconds;
};

class AdaptiveScheduler final : public Scheduler {
 public:
  using Options = AdaptiveConfig;
  static constexpr bool kCountsReturnedPages = true;

  static MemoryNeeds Describe(const Options& options, const DescribeContext& /*context*/) {
    const Settings settings(options);  // Refuses bad options before any weights are loaded.
    return {};
  }

  AdaptiveScheduler(const Options& options, const HostContext& context)
      : settings_(options),
        context_(context),
        experience_{context.limits, settings_.margin, settings_.probe_share} {}

  void Calibrate(StepTimer& timer) override {
    const CostModel& costs = experience_.costs =
        MeasureCosts(timer, context_, settings_.calibration_seconds);
    StepLoad load;
    load.AddChunk(1, 1, 1);
    const double plain = costs.Seconds(load);
    const int depth = context_.limits.draft_depth;
    load.AddNodes(1, depth);
    load.drafts = 1;
    load.AddPasses(1, 0, depth);
    spdlog::info("One request's step takes {:.3g} ms, and {:.3g} ms with a draft of {}",
                 plain * 1e3, costs.Seconds(load) * 1e3, depth);
    // Probes start with enough to catch up once, to correct a first guess that is too low.
    const int rows = context_.limits.pass.rows;
    const double first = std::max(plain, costs.CatchUpSeconds(rows, rows));
    experience_.probe_seconds.fill(settings_.probe_share > 0 ? first : 0);
    most_probe_seconds_ = std::max(first, kMostProbeSteps * plain);
    calibrated_ = true;
  }

  StepPlan Plan(const SchedulerView& view) override {
    StepBudget budget(
        context_.limits.pass, view, [](const Request& request) { return request.fixed_drafts; },
        RowsToKeep(view));
    policy_.reset();
    if (!calibrated_ || budget.Plan().run.empty()) return budget.Plan();
    for (auto& [id, record] : experience_.requests) record.runs = false;
    for (const RequestView& request : view.running) UpdateRecord(request);
    for (size_t index = budget.Decoding(); index < budget.Plan().run.size(); ++index)
      UpdateRecord(budget.ViewOf(index));
    DropRecords();
    const bool rests = !experience_.drafting && ++rested_ * kRequestsForARest < budget.Decoding();
    if (!rests) rested_ = 0;
    if (context_.lends_pages)
      experience_.crowding = 1 - static_cast<double>(view.free_pages) / context_.page_count;
    policy_.emplace(experience_, budget, rests);
    return budget.Plan();
  }

  std::vector<Assignment> AdmitLate(const SchedulerView& view, const StepPlan& plan) override {
    StepBudget late(context_.limits.pass, view, plan);
    if (!policy_ || late.Plan().run.empty()) return {};
    for (size_t index = 0; index < late.Plan().run.size(); ++index)
      UpdateRecord(late.ViewOf(index));
    policy_->Join(late);
    return late.Plan().run;
  }

  bool IsConfident(const DraftChoice& offer) override {
    const auto suffices = policy_ && offer.from_leader ? policy_->Suffices(offer) : std::nullopt;
    return suffices.value_or(Scheduler::IsConfident(offer));
  }

  void Trim(std::span<DraftChoice> drafts) override {
    if (policy_) policy_->Trim(drafts);
  }

  void Observe(const StepReport& report) override {
    if (!policy_) return;
    const double seconds = report.times.seconds;
    experience_.now += seconds;
    taken_seconds_ += seconds - taken_seconds_ / kRememberedSteps;
    plain_seconds_ += seconds * policy_->Learn(report) - plain_seconds_ / kRememberedSteps;
    // Near its capacity a server has mostly prompts, and any loss lengthens the queue many times
    // over.
    for (double& saved : experience_.probe_seconds) {
      saved = std::min(saved + settings_.probe_share * (policy_->HasPrompts() ? 0 : seconds),
                       most_probe_seconds_);
    }
  }

  SchedulerStats Stats() const override {
    if (!calibrated_) return {};
    return {taken_seconds_ > 0 ? plain_seconds_ / taken_seconds_ : 1};
  }

 private:
  // Prompts that fill a step leave these for drafts, if answers are due to end together. One that
  // would be last can then get out before the next wave.
  int RowsToKeep(const SchedulerView& view) const {
    if (!experience_.drafting) return 0;
    const auto ready = std::ranges::count_if(view.running, [&](const RequestView& request) {
      return request.max_depth > 0 && request.unobserved == 0 &&
             request.backlog <= context_.limits.draft_depth + 1;
    });
    return static_cast<int>(std::min<double>(
        ready, experience_.limited * settings_.margin * context_.limits.pass.rows));
  }

  void UpdateRecord(const RequestView& request) {
    const auto [entry, is_new] = experience_.requests.try_emplace(request.request->id);
    RequestRecord& record = entry->second;
    if (is_new) {
      for (const Stage stage : {kLeaders, kWholeList})
        record.acceptance[stage] = experience_.acceptance[stage].Begin(*request.request);
    }
    record.runs = true;
    record.answer_tokens = request.length - static_cast<int>(request.request->prompt.size());
  }

  // A request that no longer runs has ended, or starts afresh after preemption.
  void DropRecords() {
    std::erase_if(experience_.requests, [&](const auto& entry) {
      if (entry.second.runs) return false;
      double& mean = experience_.answer_tokens;
      const double tokens = entry.second.answer_tokens + 1;
      mean = ++answers_ == 1 ? tokens
                             : std::lerp(mean, tokens, 1 / std::min(answers_, kRememberedAnswers));
      return true;
    });
  }

  Settings settings_;
  HostContext context_;
  Experience experience_;
  // Without proposers there is nothing to choose.
  bool calibrated_ = false;
  std::optional<StepPolicy> policy_;
  double most_probe_seconds_ = 0;
  size_t rested_ = 0;
  double answers_ = 0;
  // Sums over recent steps: what they took, and what plain decoding would have.
  double taken_seconds_ = 0;
  double plain_seconds_ = 0;
};

}  // namespace
}  // namespace outrider::adaptive

OUTRIDER_PLUGIN(outrider::adaptive::AdaptiveScheduler)
