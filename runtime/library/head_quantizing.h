#pragma once

#include <google/protobuf/any.pb.h>

namespace outrider {

// Whether a quantizer's options have a `bool quantize_output_head` that is set. No other quantizer
// expects a head of floats. Its plugin must be loaded.
bool AsksForOutputHead(const google::protobuf::Any& options);

}  // namespace outrider
