#pragma once

#include <functional>

#include "outrider/device.h"

namespace outrider::test {

// Runs `body` on every device under test, and on the CPU once for each instruction set that both
// the machine and the build have. A failure names the device.
void ForEachDevice(const std::function<void(Device&)>& body);

}  // namespace outrider::test

// A test case whose body gets `Device& device`.
#define DEVICE_TEST_CASE(name)                                              \
  void name##On(Device& device);                                            \
  BOOST_AUTO_TEST_CASE(name) { ::outrider::test::ForEachDevice(name##On); } \
  void name##On(Device& device)
