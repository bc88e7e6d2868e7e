#pragma once

#include <memory>
#include <string>
#include <utility>

#include "outrider/quantizer.h"

namespace outrider {

// Only a quantizer knows which of a module's tensors its format can do without. So this reads those
// that it passes over, and logs them as unused. The bias and attention's scales are the network's.
class ModuleOwner final : public Quantizer {
 public:
  // `name` is for the log.
  ModuleOwner(std::unique_ptr<Quantizer> quantizer, std::string name)
      : quantizer_(std::move(quantizer)), name_(std::move(name)) {}

  std::unique_ptr<Linear> Load(const WeightRequest& request) override;

 private:
  std::unique_ptr<Quantizer> quantizer_;
  std::string name_;
};

}  // namespace outrider
