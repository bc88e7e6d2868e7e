#pragma once

#include <vector>

#include "runtime/network/blueprint.h"

namespace outrider::nn {

struct Buffer {
  // Before padding to a bucket.
  int rows = 0;
  int columns = 0;
  bool is_logits = false;
  // As in Place.
  int lines = 1;
};

struct Location {
  // kNone if no pass touches the value.
  int buffer = kNone;
  int first_column = 0;
};

// A Blueprint made ready to run. Plain data.
struct Program {
  // Values share a buffer unless both are in use at once.
  std::vector<Buffer> buffers;
  // By Value::id.
  std::vector<Location> locations;
  // For each pass, what it needs of the operations, with sums fused into the norm after them.
  std::vector<std::vector<Operation>> passes;
};

// Throws Error if a pass reads an input that it is not given, or would overwrite what it is.
Program Compile(const Blueprint& blueprint);

}  // namespace outrider::nn
