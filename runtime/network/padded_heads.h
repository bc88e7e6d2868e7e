// The GPU attends with heads of 64, 128, 256 or 512 elements, and some published EAGLE heads have
// 80. Zeros at the end of each half of a head change no result. The CPU pads too, so that both run
// alike.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "outrider/checkpoint.h"

namespace outrider::nn {

constexpr int PaddedHeadDim(int head_dim) {
  for (const int padded : {64, 128, 256, 512}) {
    if (head_dim <= padded) return padded;
  }
  return head_dim;
}

// The width of each head in one tensor.
struct HeadPadding {
  int stored = 0;
  int padded = 0;
  // Whether the heads are its columns, and not its rows.
  bool by_columns = false;
};

// Shows the named tensors of a checkpoint with padded heads. Both must outlive it. Throws Error if
// one of them is stored quantized.
class PaddedHeads final : public Checkpoint {
 public:
  PaddedHeads(const Checkpoint& stored, const std::map<std::string, HeadPadding>& padded);

  bool Has(const std::string& name) const override { return stored_.Has(name); }
  std::vector<std::string> Names() const override { return stored_.Names(); }
  std::vector<std::string> NamesUnder(const std::string& prefix) const override {
    return stored_.NamesUnder(prefix);
  }
  StoredTensor Get(const std::string& name) const override { return stored_.Get(name); }
  StoredTensor GetFloats(const std::string& name, const std::vector<int64_t>& shape) const override;

 private:
  const Checkpoint& stored_;
  const std::map<std::string, HeadPadding>& padded_;
};

}  // namespace outrider::nn
