#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "backend.h"
#include "module.h"
#include "outrider/quantizer.h"

namespace outrider::quant {

// Brings modules to a device, one tensor at a time. It must outlive its Linears.
class Loader {
 public:
  using GroupingOf = std::function<std::optional<Grouping>(const WeightModule&)>;

  // `reorders` tells whether modules may have an order of their own.
  static QuantizerNeeds Needs(const QuantizerDescribeContext& context,
                              const GroupingOf& grouping_of, bool reorders);

  explicit Loader(const QuantizerContext& context);

  // Modules become one matrix if they agree in grouping and order. Throws Error.
  std::unique_ptr<Linear> Load(std::span<const Module> modules, int inputs);

 private:
  std::unique_ptr<Linear> LoadAlike(std::span<const Module> modules, int inputs);
  void Store(const Module& module, int inputs, const int32_t* order, QuantizedLinear& linear,
             int first_output);

  Device& device_;
  LinearUse use_;
  int widest_input_;
  std::unique_ptr<Backend> backend_;
  // Empty until a module has an order.
  DeviceMatrix reordered_;
};

}  // namespace outrider::quant
