#pragma once

#include <cstddef>
#include <cstdint>

#include "outrider/device.h"
#include "outrider/matrix.h"

namespace outrider {

// What one kind of device does for the collectives of a job's ranks. Pointers are device memory,
// `bytes` is the size of one rank's part, and parts lie end to end in rank order.
//
// Calls queue work and may be recorded by Device::Replay. Every rank makes the same ones in the
// same order. They throw DeviceError. The device must outlive it.
class Exchange {
 public:
  virtual ~Exchange() = default;

  virtual int Rank() const = 0;
  virtual int Ranks() const = 0;

  // Makes the connections and the allocations that would else come with first use. It waits, and
  // if the network fails, does so for ever: another thread should be calling Check.
  virtual void Prepare(Device& /*device*/) {}

  // From rank 0.
  virtual void Broadcast(void* data, size_t bytes) = 0;
  // Fills `all` on rank 0 alone.
  virtual void Gather(const void* own, void* all, size_t bytes) = 0;
  // `own` may be this rank's part of `all`.
  virtual void AllGather(const void* own, void* all, size_t bytes) = 0;
  // Part r of `sent` goes to rank r, whose own comes back as part r of `received`.
  virtual void AllToAll(const void* sent, void* received, size_t bytes) = 0;

  // These two involve no other rank.

  // Adds a part of activations from each rank, in rank order and in float32. `elements` is a
  // multiple of 8.
  virtual void AddParts(const void* parts, int64_t elements, void* sum) = 0;
  // Lays a part from each rank side by side, as far as `out` reaches. Each has the shape of
  // `first_part`, with a multiple of 8 columns and no gap between rows.
  virtual void JoinParts(const Matrix& first_part, const Matrix& out) = 0;

  // Throws if queued work has failed and will never end. Safe on any thread.
  virtual void Check() {}
};

}  // namespace outrider
