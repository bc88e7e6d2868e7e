#pragma once

#include <array>
#include <chrono>

#include "core/engine/time_marks.h"
#include "outrider/device.h"
#include "outrider/scheduler.h"

namespace outrider {

// Times the phases of one step on the device, and names them for profilers.
class StepPhases {
 public:
  enum Phase { kPropose, kScore, kVerify, kCommit };

  explicit StepPhases(Device& device) : device_(device), marks_(device) {
    device_.BeginRange("step");
    device_.BeginRange("plan");
  }
  StepPhases(const StepPhases&) = delete;
  StepPhases& operator=(const StepPhases&) = delete;
  ~StepPhases() {
    device_.EndRange();
    device_.EndRange();
  }

  // Ends the phase before it.
  void Begin(Phase phase) {
    constexpr std::array kNames = {"propose", "score", "verify", "commit"};
    device_.EndRange();
    device_.BeginRange(kNames[phase]);
    marks_.Set(phase);
  }

  // Valid once the last phase has begun and a wait has followed.
  StepTimes Times(double expert_share = 0) const {
    return {.seconds = std::chrono::duration<double>(Clock::now() - start_).count(),
            .propose_seconds = Seconds(kPropose),
            .score_seconds = Seconds(kScore),
            .verify_seconds = Seconds(kVerify),
            .expert_share = expert_share};
  }

 private:
  using Clock = std::chrono::steady_clock;

  double Seconds(Phase phase) const { return marks_.SecondsBetween(phase, phase + 1); }

  Device& device_;
  TimeMarks marks_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace outrider
