#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "outrider/result.pb.h"
#include "server/commands/bench/endpoint.h"
#include "server/commands/bench/workload.h"
#include "server/setup/flags/bench_options.h"

namespace outrider::bench {

// Measures acceptance at each temperature, and then each cell.
class Sweep {
 public:
  // `options` must outlive it. Throws Error if a server cannot be used, or speculation cannot be
  // turned off.
  Sweep(const Options& options, std::vector<Prompt> prompts);

  // Shows a progress bar. Once `interrupted` returns true, the result has only what had ended.
  Result Measure(const std::function<bool()>& interrupted) const;

 private:
  // Told how many more requests have ended. Returns false to stop.
  using GoOn = std::function<bool(int ended)>;

  void RequireTwoSides() const;
  Result Describe() const;
  // The temperatures that are measured together.
  std::vector<std::span<const double>> TemperatureGroups() const;
  std::vector<Cell> ListCells() const;
  int RequestsIn(const Cell& cell) const;
  int AcceptanceRequests() const;
  bool MeasureAcceptance(std::span<const double> temperatures, const GoOn& go_on,
                         Result& result) const;
  bool MeasureCell(Cell cell, const GoOn& go_on, Result& result) const;

  const Options& options_;
  Endpoint server_;
  std::optional<Endpoint> baseline_;
  Workload workload_;
};

}  // namespace outrider::bench
