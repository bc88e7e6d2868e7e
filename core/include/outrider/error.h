#pragma once

#include <stdexcept>

namespace outrider {

// A failure that the user can act on. The message is complete: it names the file, field or value
// and the cause, and is shown as it is.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The device failed and its queued work is lost. Nothing recovers from this: let it propagate.
class DeviceError : public Error {
 public:
  using Error::Error;
};

}  // namespace outrider
