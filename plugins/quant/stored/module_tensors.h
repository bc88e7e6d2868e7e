// What the readers of all formats share.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "outrider/quantizer.h"
#include "stored/scheme.h"

namespace outrider::quant {

using Extents = std::vector<int64_t>;

// Any other tensor of the module may change what its weights mean, so this throws Error for one.
// The model reads the bias and the KV cache's scales.
void RefuseOtherTensors(const Checkpoint& checkpoint, const std::string& module,
                        const std::vector<std::string_view>& known);

// A module's outputs, inputs or groups: how many are stored, and which of them are wanted.
struct Axis {
  Axis(int count, const Cut& cut) : stored(cut.Stored(count)), wanted{cut.before, count} {}

  // Counted in words or in groups, each of `size`.
  Axis In(int size) const;

  int stored;
  IndexRange wanted;
};

// A rank's part of one quantized module. Valid while its arguments are. A method takes the ending
// of a tensor's name, and throws Error, naming the tensor, if it is missing or not as asked.
struct ModuleTensors {
  ModuleTensors(const WeightRequest& request, const WeightModule& module, const Scheme& layout);

  std::string Name(std::string_view ending) const;
  bool Has(std::string_view ending) const { return checkpoint.Has(Name(ending)); }
  StoredTensor Get(std::string_view ending) const { return checkpoint.Get(Name(ending)); }
  StoredTensor Whole(std::string_view ending, DType type, const Extents& shape) const;
  StoredTensor Codes(std::string_view ending, DType type, const Axis& rows,
                     const Axis& columns) const;
  StoredTensor Scales(std::string_view ending, const Axis& rows, const Axis& columns) const;
  // As Module::order, from a tensor with the group of each input.
  std::vector<int32_t> Order(std::string_view ending) const;
  // Older versions of compressed-tensors save the zero points of symmetric weights too.
  void RequireNoZeroPoints() const;

  int Bits() const { return BitsOf(scheme.grouping.coding); }
  Axis Words(const Axis& axis) const { return axis.In(32 / Bits()); }

  const Checkpoint& checkpoint;
  const std::string& name;
  const Scheme& scheme;
  Axis outputs;
  Axis inputs;
  Axis groups;
};

}  // namespace outrider::quant
