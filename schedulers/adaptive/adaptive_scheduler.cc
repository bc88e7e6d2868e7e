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

// Probes start with the time of this many plain steps, to correct a first guess that is too low.
constexpr double kFirstProbeSteps = 1;
constexpr double kRememberedAnswers = 50;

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
    load.AddProposing(1, {.depth = depth});
    spdlog::info("One request's step takes {:.3g} ms, and {:.3g} ms with a draft of {}",
                 plain * 1e3, costs.Seconds(load) * 1e3, depth);
    if (settings_.probe_share > 0) experience_.probe_seconds = kFirstProbeSteps * plain;
    calibrated_ = true;
  }

  StepPlan Plan(const SchedulerView& view) override {
    StepBudget budget(
        context_.limits.pass, view, [](const Request& request) { return request.fixed_drafts; },
        StepPolicy::RowsForTheOldest(experience_, view));
    if (!calibrated_ || budget.Plan().run.empty()) return budget.Plan();
    const size_t runs = budget.Plan().run.size();
    const bool same_requests = runs == decoding_ && runs == budget.Decoding();
    decoding_ = budget.Decoding();
    resting_ = same_requests && policy_ && experience_.rested_steps < policy_->RestSteps();
    if (resting_) return budget.Plan();
    UpdateRecords(view, budget);
    const auto started = std::ssize(budget.Plan().run) - std::ssize(view.running);
    const auto could_start = std::min<int64_t>(std::ssize(view.waiting), view.free_slots);
    policy_.emplace(
        experience_, budget,
        budget.IsCrowded() ? static_cast<int>(std::max<int64_t>(could_start - started, 0)) : 0);
    return budget.Plan();
  }

  bool IsConfident(const DraftChoice& offer) override {
    const bool likely = Scheduler::IsConfident(offer);
    return policy_ && !resting_ && offer.from_leader ? policy_->Suffices(offer, likely) : likely;
  }

  void Trim(std::span<DraftChoice> drafts) override {
    if (policy_ && !resting_) policy_->Trim(drafts);
  }

  void Observe(const StepReport& report) override {
    if (resting_) {
      ++experience_.rested_steps;
      experience_.AddStep(report.times.seconds, report.times.seconds);
    } else if (policy_) {
      policy_->Learn(report);
    }
  }

  SchedulerStats Stats() const override {
    if (!calibrated_) return {};
    return {experience_.taken_seconds > 0 ? experience_.plain_seconds / experience_.taken_seconds
                                          : 1};
  }

 private:
  // A request that no longer runs has ended, or starts afresh after preemption.
  void UpdateRecords(const SchedulerView& view, const StepBudget& budget) {
    const int64_t step = ++experience_.step;
    const auto update = [&](const RequestView& request) {
      const auto prompt = static_cast<int>(request.request->prompt.size());
      const auto [entry, is_new] = experience_.requests.try_emplace(request.request->id);
      RequestRecord& record = entry->second;
      if (is_new) {
        record.acceptance = experience_.acceptance.Begin(*request.request);
        record.lead_acceptance = experience_.lead.acceptance.Begin(*request.request);
        record.prefilled_tokens = std::max(prompt - request.computed, 0);
      }
      record.seen_at = step;
      record.answer_tokens = request.length - prompt + 1;
    };
    std::ranges::for_each(view.running, update);
    for (size_t index = budget.Decoding(); index < budget.Plan().run.size(); ++index) {
      update(budget.ViewOf(index));
    }
    std::erase_if(experience_.requests, [&](const auto& entry) {
      if (entry.second.seen_at == step) return false;
      experience_.answer_tokens +=
          (entry.second.answer_tokens - experience_.answer_tokens) / kRememberedAnswers;
      return true;
    });
  }

  Settings settings_;
  HostContext context_;
  Experience experience_;
  // Without proposers there is nothing to choose.
  bool calibrated_ = false;
  std::optional<StepPolicy> policy_;
  // Of the last plan: the requests that decode, and whether it was left to the budget alone.
  size_t decoding_ = 0;
  bool resting_ = false;
};

}  // namespace
}  // namespace outrider::adaptive

OUTRIDER_PLUGIN(outrider::adaptive::AdaptiveScheduler)
