// Checkpoints keep the same experts under several names, each alone or all in one tensor, and one
// may do so differently from layer to layer.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "outrider/checkpoint.h"
#include "runtime/network/blueprint.h"

namespace outrider::nn {

// Under each expert of a block with `clamped_swiglu`.
inline constexpr const char* kInterleavedGateUp = "gate_up_proj";

// Shows a checkpoint's experts and routers one by one, under the names that a Blueprint asks for,
// and copies only to transpose. Other ranks' experts count as read. `stored` must outlive it.
// Throws Error, naming the tensor, for one that does not divide into the experts.
class ExpertTensors final : public Checkpoint {
 public:
  ExpertTensors(const Checkpoint& stored, const Blueprint& blueprint);

  bool Has(const std::string& name) const override;
  std::vector<std::string> Names() const override { return NamesUnder(""); }
  std::vector<std::string> NamesUnder(const std::string& prefix) const override;
  StoredTensor Get(const std::string& name) const override;
  StoredTensor GetFloats(const std::string& name, const std::vector<int64_t>& shape) const override;

 private:
  struct Alias {
    std::string stored;
    // Where that holds all experts: which of them, and which of the matrices that each has in it.
    int expert = 0;
    int experts = 0;
    int part = 0;
    int parts = 1;
    // Of one such matrix.
    int outputs = 0;
    // Whether it is stored as [inputs, outputs].
    bool is_transposed = false;
  };

  void AddAliases(const Experts& block, IndexRange own, const std::string& stored,
                  std::string_view within);
  void Add(const std::string& name, const Alias& alias);

  const Checkpoint& stored_;
  std::map<std::string, Alias> aliases_;
};

}  // namespace outrider::nn
