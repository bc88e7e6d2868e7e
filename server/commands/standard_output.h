#pragma once

#include <iostream>
#include <string_view>

#include "outrider/error.h"

namespace outrider {

// Flushes too. Throws Error if this or any earlier write has failed.
inline void WriteOutput(std::string_view text) {
  if (!(std::cout << text << std::flush)) throw Error("cannot write to standard output");
}

}  // namespace outrider
