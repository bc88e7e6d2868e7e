#pragma once

#include <memory>
#include <span>

#include "outrider/device_sizes.h"
#include "outrider/operations.h"
#include "outrider/quantizer.h"

namespace outrider {

// Loads matrices as they are stored, in place of a quantizer. `ops` must outlive it.
class DenseLoader final : public Quantizer {
 public:
  DenseLoader(Operations& ops, const LinearUse& use) : ops_(ops), use_(use) {}

  static QuantizerNeeds Describe(std::span<const WeightStack> stacks, const DeviceSizes& sizes,
                                 DType stored);

  std::unique_ptr<DenseLinear> LoadDense(const WeightRequest& request);
  std::unique_ptr<Linear> Load(const WeightRequest& request) override;

 private:
  Operations& ops_;
  LinearUse use_;
};

}  // namespace outrider
