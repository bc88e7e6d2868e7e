#pragma once

#include "outrider/device.h"

namespace outrider {

// Times a device's queue. The marks are the device's own, so only one user at a time may set them.
class TimeMarks {
 public:
  static constexpr int kCount = Device::kTimeMarks;

  explicit TimeMarks(Device& device) : device_(device) {}

  // Notes when the queue gets here.
  void Set(int mark) { device_.MarkTime(mark); }
  // Valid once a Device::Wait has followed both marks.
  double SecondsBetween(int first, int second) const {
    return device_.SecondsBetween(first, second);
  }

 private:
  Device& device_;
};

}  // namespace outrider
