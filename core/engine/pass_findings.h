#pragma once

#include <cstdint>
#include <vector>

#include "outrider/device.h"
#include "outrider/matrix.h"
#include "outrider/memory_needs.h"
#include "outrider/rows.h"
#include "outrider/verifier.h"

namespace outrider {

// What the host learns of the target's pass: the verdicts, and the rows that hold NaN or infinity.
// They share one download, since a second would show in a small model's step. `device` must outlive
// it.
class PassFindings {
 public:
  PassFindings(Device& device, const PassLimits& limits);

  static MemoryNeeds Needs(const PassLimits& limits);

  // Either matrix may be empty. What is not finite in them becomes 0, so no verifier meets it.
  void QueueCheck(const Matrix& logits, const Matrix& final_states);
  // For the verifier to fill.
  Verdict* DeviceVerdicts() const { return reinterpret_cast<Verdict*>(device_bytes_.Data()); }
  // `expert_share` is InternalModel::ExpertShare.
  void QueueDownload(const float* expert_share);

  // The rest is valid after the next wait.
  Verdict VerdictOf(size_t item) const;
  bool LogitsAreFinite(int row) const { return bytes_[first_logit_mark_ + row] == 0; }
  // True for a row that was not checked.
  bool StateIsFinite(int row) const;
  float ExpertShare() const { return expert_share_; }

 private:
  Device& device_;
  // A verdict for each slot, then a mark for each row of the logits and of the states.
  DeviceArray<uint8_t> device_bytes_;
  size_t first_logit_mark_;
  size_t first_state_mark_ = 0;
  std::vector<uint8_t> bytes_;
  float expert_share_ = 0;
};

}  // namespace outrider
