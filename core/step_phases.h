#pragma once

#include <array>

#include "outrider/device.h"

namespace outrider {

// Times the phases of one step on the device, and names them for profilers.
class StepPhases {
 public:
  enum Phase { kPropose, kScore, kVerify, kCommit };

  explicit StepPhases(Device& device) : device_(device) {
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
    device_.MarkTime(phase);
  }

  // Valid once the next phase has begun and a wait has followed.
  double Seconds(Phase phase) const { return device_.SecondsBetween(phase, phase + 1); }

 private:
  Device& device_;
};

}  // namespace outrider
