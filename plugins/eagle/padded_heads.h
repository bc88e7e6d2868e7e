// The GPU attends with heads of 64 or 128 elements, and some published EAGLE heads have 80. Zeros
// at the end of each half of a head change no result. The CPU pads too, so that both run alike.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "outrider/checkpoint.h"
#include "outrider/model_shape.h"

namespace outrider::eagle {

// Widens head_dim, and makes up for that in the rotary scale.
void PadHeads(ModelShape& shape);

// Shows a checkpoint's attention tensors with heads of `head_dim`. It must outlive what it returns,
// and `stored` must outlive it. For one thread.
class PaddedHeads final : public Checkpoint {
 public:
  PaddedHeads(const Checkpoint& stored, int stored_head_dim, int head_dim)
      : stored_(stored), stored_half_(stored_head_dim / 2), half_(head_dim / 2) {}

  bool Has(const std::string& name) const override { return stored_.Has(name); }
  std::vector<std::string> Names() const override { return stored_.Names(); }
  StoredTensor Get(const std::string& name) const override { return stored_.Get(name); }
  StoredTensor GetFloats(const std::string& name, const std::vector<int64_t>& shape) const override;

 private:
  const Checkpoint& stored_;
  int64_t stored_half_;
  int64_t half_;
  mutable std::deque<std::vector<std::byte>> copies_;
};

}  // namespace outrider::eagle
