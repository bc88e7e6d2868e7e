#pragma once

#include <utility>
#include <vector>

#include "outrider/request.h"
#include "synthetic.pb.h"

namespace outrider::synthetic {

// The chance that a draft is accepted down to each depth, by a request's option or temperature.
class AcceptanceRates {
 public:
  // Throws Error for options that make no sense for drafts of `depth`.
  AcceptanceRates(const SyntheticConfig& options, int depth);

  // Element d is for depth d, so the first is 1. They never rise.
  std::vector<float> Of(const Request& request) const;

 private:
  // Each with the highest temperature that it takes. The last takes any.
  std::vector<std::pair<float, std::vector<float>>> bands_;
};

}  // namespace outrider::synthetic
