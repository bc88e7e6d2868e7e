#include "tests/runtime/device/each_device.h"

#include <hwy/targets.h>

#include <boost/test/unit_test.hpp>
#include <cstdint>
#include <string>

#include "tests/support/device_data.h"
#include "tests/support/test_device.h"

namespace outrider::test {
namespace {

// While it lives, Highway dispatches as if the machine had only these targets.
class OnlyTargets {
 public:
  explicit OnlyTargets(int64_t targets) { hwy::SetSupportedTargetsForTest(targets); }
  OnlyTargets(const OnlyTargets&) = delete;
  OnlyTargets& operator=(const OnlyTargets&) = delete;
  ~OnlyTargets() { hwy::SetSupportedTargetsForTest(0); }
};

void RunOn(Device& device, const std::function<void(Device&)>& body) {
  BOOST_TEST_CONTEXT(device.Name() << " in " << TypeName(device.ActivationType())) { body(device); }
}

void RunWithTargets(Device& device, int64_t targets, const std::string& name,
                    const std::function<void(Device&)>& body) {
  if ((hwy::SupportedTargets() & targets) == 0 || device.Name().find(name) != std::string::npos) {
    return;
  }
  const OnlyTargets only(targets);
  BOOST_TEST_REQUIRE(device.Name().find(name) != std::string::npos);
  RunOn(device, body);
}

}  // namespace

void ForEachDevice(const std::function<void(Device&)>& body) {
  for (const auto& device : TestDevices()) {
    RunOn(*device, body);
    if (device->Kind() != DeviceKind::kCpu) continue;
    RunWithTargets(*device, HWY_AVX2, "AVX2", body);
    RunWithTargets(*device, HWY_EMU128 | HWY_SCALAR, "portable", body);
  }
}

}  // namespace outrider::test
