#include "fcfs.pb.h"
#include "outrider/plugin.h"
#include "step_budget.h"

namespace outrider::fcfs {
namespace {

class FcfsScheduler final : public Scheduler {
 public:
  using Options = FcfsConfig;
  static constexpr bool kCountsReturnedPages = true;

  FcfsScheduler(const Options& /*options*/, const HostContext& context)
      : limits_(context.limits.pass) {}

  StepPlan Plan(const SchedulerView& view) override {
    return StepBudget(limits_, view, [](const Request& /*request*/) { return true; }).Plan();
  }

  std::vector<Assignment> AdmitLate(const SchedulerView& view, const StepPlan& plan) override {
    return StepBudget(limits_, view, plan).Plan().run;
  }

 private:
  PassLimits limits_;
};

}  // namespace
}  // namespace outrider::fcfs

OUTRIDER_PLUGIN(outrider::fcfs::FcfsScheduler)
