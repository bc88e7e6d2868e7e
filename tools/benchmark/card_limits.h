// What the card can do at best, against which the engine is judged.
#pragma once

#include <compare>
#include <functional>
#include <map>
#include <set>
#include <string>

#include "outrider/checkpoint.h"
#include "outrider/matrix.h"
#include "outrider/model_shape.h"

namespace outrider::benchmark {

struct PassRows {
  int rows = 0;
  // Those that go through the output head too.
  int logit_rows = 0;

  auto operator<=>(const PassRows&) const = default;
};

inline constexpr PassRows kDecodeRows = {1, 1};
inline constexpr PassRows kPrefillRows = {2048, 1};

// Which limits to measure.
struct LimitsWanted {
  bool reading = false;
  std::set<PassRows> products;
};

struct CardLimits {
  std::string card;
  size_t memory_bytes = 0;
  // 0 unless it was wanted.
  double read_bytes_per_second = 0;
  // All matrix products of a pass through cuBLASLt, as one CUDA graph.
  std::map<PassRows, double> product_seconds;
};

// Of the device's time for what `work` queues.
double MedianSeconds(Device& device, const std::function<void()>& work);
// Random, since products of zeros draw less power and run faster.
DeviceMatrix RandomRows(Device& device, const Checkpoint& values, int rows, int columns);

CardLimits MeasureCard(const ModelShape& shape, const LimitsWanted& wanted);

}  // namespace outrider::benchmark
