// vLLM's names for ways to quantize, as the options of the shipped quantizers.
#pragma once

#include <google/protobuf/any.pb.h>

#include <optional>

#include "outrider/config.pb.h"
#include "server/setup/flags/flag_value.h"

namespace outrider {

// The quantizer that `method` names, which is empty for "none". If `current` is of that kind, its
// options stay. Throws Error, naming the flag and the method.
google::protobuf::Any ChooseQuantizer(const FlagValue& method,
                                      const google::protobuf::Any& current = {});

// Gathers what the command line says about the target's quantizer.
struct QuantizationFlags {
  // The shipped plugins must be loaded. Throws Error, naming the flags.
  void ApplyTo(ModelConfig& model) const;

  std::optional<FlagValue> method;
  // The --load-format, if it is bitsandbytes, which implies that method.
  std::optional<FlagValue> load_format;
};

}  // namespace outrider
