#pragma once

#include "outrider/config.pb.h"
#include "server/setup/flags/flag_value.h"

namespace outrider {

// Reads one of vLLM's names for the type of a KV cache. Throws Error, naming the flag.
inline EngineConfig::Precision ReadKvDtype(const FlagValue& value) {
  if (value.Text() == "fp8_e5m2") {
    value.Refuse("fp8 or a 16-bit type, since Outrider's FP8 cache is E4M3");
  }
  return value.Choice<EngineConfig::Precision>({{"auto", EngineConfig::AUTO},
                                                {"fp8", EngineConfig::FP8},
                                                {"fp8_e4m3", EngineConfig::FP8},
                                                {"bfloat16", EngineConfig::BFLOAT16},
                                                {"float16", EngineConfig::FLOAT16}});
}

}  // namespace outrider
