#include "core/engine/pass_findings.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "core/internal/operations.h"

namespace outrider {

PassFindings::PassFindings(Device& device, const PassLimits& limits)
    : device_(device),
      device_bytes_(device, limits.requests * sizeof(Verdict) + Needs(limits).workspace_bytes),
      first_logit_mark_(limits.requests * sizeof(Verdict)),
      bytes_(first_logit_mark_) {}

MemoryNeeds PassFindings::Needs(const PassLimits& limits) {
  return {.workspace_bytes = static_cast<size_t>(limits.logit_rows) + limits.rows,
          .bytes_per_slot = sizeof(Verdict)};
}

void PassFindings::QueueCheck(const Matrix& logits, const Matrix& final_states) {
  uint8_t* const marks = device_bytes_.Data() + first_logit_mark_;
  const auto last_marks = std::span(bytes_).subspan(first_logit_mark_);
  if (std::ranges::count(last_marks, 1) > 0) device_.Clear(marks, last_marks.size());
  first_state_mark_ = first_logit_mark_ + logits.rows;
  bytes_.resize(first_state_mark_ + final_states.rows);
  InternalOps(device_).ZeroNonFinite(logits, marks);
  InternalOps(device_).ZeroNonFinite(final_states, marks + logits.rows);
}

void PassFindings::QueueDownload(const float* expert_share) {
  device_bytes_.Download(bytes_);
  if (expert_share != nullptr) device_.Download(&expert_share_, expert_share, sizeof(float));
}

Verdict PassFindings::VerdictOf(size_t item) const {
  Verdict verdict = {};
  std::memcpy(&verdict, &bytes_[item * sizeof(Verdict)], sizeof(Verdict));
  return verdict;
}

bool PassFindings::StateIsFinite(int row) const {
  return first_state_mark_ + row >= bytes_.size() || bytes_[first_state_mark_ + row] == 0;
}

}  // namespace outrider
