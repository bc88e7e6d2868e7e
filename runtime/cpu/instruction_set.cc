#include "runtime/cpu/instruction_set.h"

#include <fmt/core.h>
#include <hwy/targets.h>

#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "outrider/error.h"

namespace outrider::cpu {
namespace {

int64_t TargetsAbove(std::string_view name) {
  if (name == "avx512") return 0;
  // Highway gives better targets lower bits.
  if (name == "avx2") return HWY_AVX2 - 1;
  if (name == "portable") return ~(HWY_EMU128 | HWY_SCALAR);
  throw Error(
      fmt::format("OUTRIDER_CPU_ISA is \"{}\", but must be avx512, avx2 or portable", name));
}

}  // namespace

void CapInstructionSet() {
  const char* name = std::getenv("OUTRIDER_CPU_ISA");
  if (name != nullptr && *name != '\0') hwy::DisableTargets(TargetsAbove(name));
}

}  // namespace outrider::cpu
