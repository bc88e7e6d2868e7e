#include "runtime/cuda/gpu_survey.h"

#include <boost/test/unit_test.hpp>
#include <cstdlib>

#include "tests/support/temp_dir.h"

namespace outrider::test {
namespace {

struct FakeMachine {
  void AddToBus(const std::string& slot, const char* vendor, const char* kind) const {
    bus.Write(slot + "/vendor", vendor);
    bus.Write(slot + "/class", kind);
  }

  GpuSurvey WithNoDriver() const { return SurveyGpus(13, {bus.Path() / "none.so", bus.Path()}); }

  GpuSurvey WithDriver(const char* variable, const char* value) const {
    setenv(variable, value, 1);
    GpuSurvey survey = SurveyGpus(13, {"$ORIGIN/../libraries/driver/libcuda.so.1", bus.Path()});
    unsetenv(variable);
    return survey;
  }

  TempDir bus;
};

void CheckUnusable(const GpuSurvey& survey, const char* words) {
  const std::string obstacle = survey.obstacle.value_or("");
  BOOST_TEST(survey.present);
  BOOST_TEST(obstacle.find(words) != std::string::npos, obstacle);
}

BOOST_FIXTURE_TEST_SUITE(gpu_survey, FakeMachine)

BOOST_AUTO_TEST_CASE(OnlyNvidiasDisplayControllersAreGpus) {
  AddToBus("sound", "0x10de\n", "0x040300\n");
  AddToBus("other", "0x8086\n", "0x030000\n");
  BOOST_TEST(!WithNoDriver().present);
  BOOST_TEST(WithNoDriver().obstacle.has_value());
  BOOST_TEST(!WithDriver("FAKE_ERROR", "100").present);
  BOOST_TEST(!WithDriver("FAKE_ERROR", "34").present);

  AddToBus("gpu", "0x10de\n", "0x030200\n");
  CheckUnusable(WithNoDriver(), "install NVIDIA's driver 580 or later");
  CheckUnusable(WithDriver("FAKE_ERROR", "100"), "shows no GPU");
  CheckUnusable(WithDriver("FAKE_ERROR", "34"), "is a stub");
}

BOOST_AUTO_TEST_CASE(AnyDriverOfTheSameMajorVersionServes) {
  const GpuSurvey survey = WithDriver("FAKE_VERSION", "13000");
  BOOST_TEST(!survey.obstacle.has_value());
  BOOST_TEST(survey.visible == 1);
  CheckUnusable(WithDriver("FAKE_VERSION", "12090"),
                "supports CUDA 12.9, and this build needs CUDA 13: install NVIDIA's driver 580");
}

BOOST_AUTO_TEST_CASE(EachObstacleIsNamed) {
  CheckUnusable(WithDriver("FAKE_CAPABILITY", "75"), "Fake GPU has compute capability 7.5");
  CheckUnusable(WithDriver("FAKE_ERROR", "802"), "nvidia-fabricmanager");
  CheckUnusable(WithDriver("FAKE_ERROR", "803"), "restart the machine");
  CheckUnusable(WithDriver("FAKE_ERROR", "804"), "cuda-compat");
  CheckUnusable(WithDriver("FAKE_ERROR", "999"), "CUDA error 999");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
