#pragma once

#include <string>
#include <utility>

#include "outrider/error.h"

namespace outrider {

// A request that cannot be served, with the HTTP status that says so.
class ApiError : public Error {
 public:
  // `param` is the request's field at fault, if one is.
  ApiError(int status, const std::string& message, std::string param = {})
      : Error(message), status_(status), param_(std::move(param)) {}

  int Status() const { return status_; }
  const std::string& Param() const { return param_; }

 private:
  int status_;
  std::string param_;
};

}  // namespace outrider
