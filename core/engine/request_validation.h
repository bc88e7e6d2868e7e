#pragma once

#include <string>
#include <string_view>

#include "core/engine/request_group.h"
#include "outrider/error.h"

namespace outrider {

class InvalidRequest : public Error {
 public:
  // `field` must be a literal.
  InvalidRequest(std::string_view field, const std::string& message)
      : Error(message), field_(field) {}

  std::string_view Field() const { return field_; }

 private:
  std::string_view field_;
};

// Throws InvalidRequest, whose message names the field too, unless an engine with this vocabulary
// size and context limit can serve all of `group`. Safe on any thread.
void ValidateRequest(const RequestGroup& group, int vocabulary, int context);
void ValidateSampling(const SamplingSettings& settings);

}  // namespace outrider
