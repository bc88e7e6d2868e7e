#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "backend.h"
#include "module.h"
#include "outrider/quantizer.h"

namespace outrider::quant {

// Makes Linears of modules. It must outlive its Linears.
class Loader {
 public:
  using GroupingOf = std::function<std::optional<Grouping>(const WeightModule&)>;

  // `reorders` tells whether modules may have an order of their own.
  static QuantizerNeeds Needs(const QuantizerDescribeContext& context,
                              const GroupingOf& grouping_of, bool reorders);

  explicit Loader(const QuantizerContext& context);

  // `modules` are those of the request's stack. They become one matrix, or one for each expert, if
  // they agree in grouping and order. Throws Error.
  std::unique_ptr<Linear> Load(const WeightRequest& request, std::span<const Module> modules);

 private:
  std::unique_ptr<Linear> LoadAlike(std::span<const Module> modules, int inputs,
                                    const ExpertRouting& routing);

  Device& device_;
  LinearUse use_;
  size_t reordered_bytes_;
  std::unique_ptr<Backend> backend_;
  // Empty until a module has an order.
  DeviceArray<std::byte> reordered_;
};

}  // namespace outrider::quant
