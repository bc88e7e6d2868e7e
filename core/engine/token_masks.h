#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/engine/sequence.h"
#include "outrider/device.h"
#include "outrider/memory_needs.h"
#include "outrider/rows.h"
#include "outrider/sampler.h"

namespace boost::asio {
class thread_pool;  // NOLINT(readability-identifier-naming)
}

namespace outrider {

// The tokens that grammars allow after each node of a step's drafts. `device` must outlive it.
class TokenMasks {
 public:
  TokenMasks(Device& device, const PassLimits& limits, int vocabulary);
  ~TokenMasks();

  static MemoryNeeds Needs(const PassLimits& limits, int vocabulary);

  // Queues a mask for each row of `rows` whose task has a grammar and whose path keeps to it. The
  // first node that strays is masked out in its parent's row, so the rows below it never count.
  // Where no token is allowed, the row gets no mask and the task a dead end.
  // It works on the host, on several threads, so call it while the target's pass runs. Each task
  // gets a slice of time, and the nodes that are then left are late.
  void Apply(std::span<Task* const> tasks, std::span<SampleRow> rows);

  // Call it before each plan. It collects the masks that were made for requests that lag, and
  // starts the next ones, one at a time for each group.
  void ServeLaggards(std::span<Sequence* const> running) const;
  // Waits a moment for one of those, for a step that has nothing else to do.
  static void AwaitLaggard(std::span<Sequence* const> running);

 private:
  // One task's share of the rows and the masks.
  struct Job {
    Task* task;
    std::span<SampleRow> rows;
    size_t first_word;
  };

  void Walk(const Job& job, int node, const GiveUp& give_up);

  size_t words_;
  DeviceArray<uint32_t> device_masks_;
  std::vector<uint32_t> masks_;
  // Started at first need.
  std::unique_ptr<boost::asio::thread_pool> helpers_;
};

}  // namespace outrider
