// What the card can do at best, against which the engine is judged.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "outrider/model_shape.h"

namespace outrider::benchmark {

struct CardLimits {
  std::string card;
  size_t memory_bytes = 0;
  double read_bytes_per_second = 0;
  // By row count: all matrix products of a pass through cuBLASLt, the output head on every row, as
  // one CUDA graph.
  std::map<int, double> product_seconds;
};

CardLimits MeasureCard(const ModelShape& shape, const std::vector<int>& row_counts);

// The 16-bit matrices that a pass reads, which leaves out the embedding.
double WeightBytes(const ModelShape& shape);
double KvBytesPerToken(const ModelShape& shape);

}  // namespace outrider::benchmark
