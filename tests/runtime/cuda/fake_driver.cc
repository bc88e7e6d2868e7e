// Stands in for libcuda.so.1, with one GPU. Variables of the environment set its answers.
#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

int FakeAnswer(const char* variable, int usual) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoi(text) : usual;
}

int Give(int* result, int value) {
  *result = value;
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cuInit(unsigned /*flags*/) { return FakeAnswer("FAKE_ERROR", 0); }
int cuDriverGetVersion(int* version) { return Give(version, FakeAnswer("FAKE_VERSION", 99000)); }
int cuDeviceGetCount(int* count) { return Give(count, 1); }
int cuDeviceGet(int* gpu, int ordinal) { return Give(gpu, ordinal); }

int cuDeviceGetAttribute(int* value, int attribute, int /*gpu*/) {
  constexpr int kMajor = 75;
  const int capability = FakeAnswer("FAKE_CAPABILITY", 80);
  return Give(value, attribute == kMajor ? capability / 10 : capability % 10);
}

int cuDeviceGetName(char* name, int size, int /*gpu*/) {
  return std::snprintf(name, size, "Fake GPU") < 0 ? 1 : 0;
}
}
// NOLINTEND(readability-identifier-naming)
