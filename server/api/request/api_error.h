#pragma once

#include <string>
#include <utility>

#include "outrider/error.h"

namespace outrider {

// A request that cannot be served, with the HTTP status that says so.
class ApiError : public Error {
 public:
  enum class Cause { kOther, kContextIsFull };

  // `param` is the request's field at fault, if one is.
  ApiError(int status, const std::string& message, std::string param = {},
           Cause cause = Cause::kOther)
      : Error(message), status_(status), param_(std::move(param)), cause_(cause) {}

  int Status() const { return status_; }
  const std::string& Param() const { return param_; }
  Cause GetCause() const { return cause_; }

 private:
  int status_;
  std::string param_;
  Cause cause_;
};

}  // namespace outrider
