#pragma once

#include "runtime/library/model_library.h"
#include "runtime/parallel/membership.h"

namespace outrider {

// All that a rank other than 0 does: opens a device, loads its shards and runs them as rank 0 says,
// until `membership` ends the process.
[[noreturn]] void Follow(Membership& membership, ModelLibrary& models);

}  // namespace outrider
