#pragma once

#include <memory>

#include "outrider/device.h"

namespace outrider::test {

// The CPU device under a GPU's rules, so that code for graphs is tested where there is no GPU. It
// pads rows to CUDA's buckets, fills attention's padding with NaN, holds a Linear to its LinearUse,
// and replays the calls that it first recorded, with the arguments that they had then.
class GraphDevice : public Device {
 public:
  virtual int Recordings() const = 0;
};

// `kind` is what it says of itself. Under kCuda, nothing that launches its own kernels may use it.
std::unique_ptr<GraphDevice> MakeGraphDevice(DeviceKind kind);

}  // namespace outrider::test
