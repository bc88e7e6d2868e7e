// Makes Linears through the shipped quantizers, from tensors in memory.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "outrider/quantizer.h"
#include "tests/support/device_data.h"

namespace outrider::test {

class MemoryCheckpoint final : public Checkpoint {
 public:
  void Add(const std::string& name, DType type, std::vector<int64_t> shape,
           std::span<const std::byte> bytes);
  void AddFloats(const std::string& name, DType type, const HostMatrix& values);

  bool Has(const std::string& name) const override { return tensors_.contains(name); }
  std::vector<std::string> Names() const override;
  StoredTensor Get(const std::string& name) const override;
  StoredTensor GetFloats(const std::string& name, const std::vector<int64_t>& shape) const override;

 private:
  struct Entry {
    StoredTensor tensor;
    std::vector<std::byte> bytes;
  };
  std::map<std::string, Entry> tensors_;
};

struct QuantSetting {
  // In text format, such as "[type.googleapis.com/outrider.quant.Int8Config] {}".
  std::string options;
  WeightStack stack;
  LinearUse use = {128};
  std::string stored_format;
};

// "Int4", "group_size: 32" gives the options of that quantizer.
std::string QuantOptions(const std::string& name, const std::string& fields = "");

// One stack, loaded. Throws Error as the quantizer does.
class QuantRig {
 public:
  QuantRig(Device& device, const Checkpoint& checkpoint, const QuantSetting& setting);

  // in × weightsᵀ, between frames that show a stray write.
  HostMatrix Apply(const HostMatrix& in, Layout layout = Layout::kCompact) const;
  // The weights that it really multiplies by, as [output][input].
  HostMatrix Weights() const;
  Linear& GetLinear() const { return *linear_; }

  MemoryNeeds needs;

 private:
  Device& device_;
  QuantSetting setting_;
  int outputs_ = 0;
  std::unique_ptr<Quantizer> quantizer_;
  std::unique_ptr<Linear> linear_;
};

}  // namespace outrider::test
