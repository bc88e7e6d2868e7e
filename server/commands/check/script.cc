#include "server/commands/check/script.h"

#include <algorithm>

#include "server/setup/assembly/description.h"

namespace outrider::check {
namespace {

using google::protobuf::Any;

class ScriptedScheduler final : public Scheduler {
 public:
  // Each request has the same share in every situation, so that its trees have the same size.
  ScriptedScheduler(Script& script, const PassLimits& limits)
      : script_(script),
        share_(std::max(std::min(limits.rows, limits.logit_rows) / kMostTogether, 1)) {}

  StepPlan Plan(const SchedulerView& view) override {
    const Staging& staging = script_.staging;
    StepPlan plan;
    for (const RequestView& request : view.running) {
      const auto answered = request.length - std::ssize(request.request->prompt);
      const bool due = staging.preempt_at > 0 && answered >= staging.preempt_at &&
                       plan.preempt.empty() && view.running.size() > 1;
      const int prompt = PromptOf(request.request->id);
      if ((due || request.length == staging.preempt_lengths[prompt]) &&
          preempted_.emplace(request.request->id, preempted_.size()).second) {
        script_.preempt_lengths[prompt] = request.length;
        plan.preempt.push_back(request.request->id);
      } else {
        plan.run.push_back(Assign(request));
      }
    }
    const bool has_room = std::ssize(view.running) < staging.together && view.free_slots > 0;
    if (!has_room || !plan.preempt.empty() || view.waiting.empty()) return plan;
    // The slot freed last is taken first. So that each comes back to another's, the first to be
    // preempted waits for the second, and they return oldest first.
    const bool returns = std::ranges::all_of(view.waiting, [&](const RequestView& request) {
      return preempted_.contains(request.request->id);
    });
    if (returns && preempted_.size() == 1 && !plan.run.empty()) return plan;
    const auto turn = [&](const RequestView& request) {
      return preempted_.at(request.request->id);
    };
    plan.run.push_back(
        Assign(returns ? std::ranges::min(view.waiting, {}, turn) : view.waiting.front()));
    return plan;
  }

  void Trim(std::span<DraftChoice> drafts) override {
    for (DraftChoice& choice : drafts) {
      script_.drafts[{PromptOf(choice.id), lengths_.at(choice.id)}] = *choice.draft;
      if (!script_.staging.verifies) choice.keep = 1;
    }
  }

 private:
  Assignment Assign(const RequestView& request) {
    const Staging& staging = script_.staging;
    const int chunk = staging.chunk > 0 ? std::min(staging.chunk, share_) : share_;
    Assignment assignment = {request.request->id,
                             std::min(chunk, request.length - request.computed)};
    if (request.max_depth == 0 || (staging.pauses && request.length % 4 < 2)) return assignment;
    assignment.catch_up = std::min(chunk, request.backlog);
    if (assignment.catch_up < request.backlog) return assignment;
    assignment.nodes = std::min(share_, request.max_nodes);
    assignment.depth = std::min(request.max_depth, assignment.nodes - 1);
    lengths_[assignment.id] = request.length;
    script_.drafts[{PromptOf(assignment.id), request.length}] = {.size = 1};
    return assignment;
  }

  Script& script_;
  int share_;
  // Each with how many were preempted before it.
  std::map<RequestId, size_t> preempted_;
  std::map<RequestId, int> lengths_;
};

}  // namespace

void UseScript(Script& script, Config& config, PluginRegistry& plugins) {
  const std::string type = kCheckScheduler;
  // Its requests fit the pool with all their KV, so it has no need to count.
  plugins.Add(SchedulerFactory{
                  .options_type = type,
                  .describe = [](const Any&, const DescribeContext&) { return MemoryNeeds(); },
                  .create =
                      [&script](const Any&, const HostContext& context) {
                        return std::make_unique<ScriptedScheduler>(script, context.limits.pass);
                      },
                  .counts_returned_pages = true},
              "outrider check");
  config.clear_scheduler();
  config.mutable_scheduler()->set_type_url("type.googleapis.com/" + type);
  config.clear_verifier();
  config.mutable_engine()->clear_draft_limits();
  config.mutable_engine()->clear_disable_prefix_caching();
}

}  // namespace outrider::check
