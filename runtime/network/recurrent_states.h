#pragma once

#include <span>
#include <vector>

#include "outrider/device.h"
#include "outrider/device_sizes.h"
#include "outrider/memory_needs.h"
#include "runtime/network/state_planner.h"

namespace outrider::nn {

// The states of all a model's DeltaNet layers, and the log of a pass's tentative rows. The device
// must outlive it.
class RecurrentStates {
 public:
  struct Size {
    DeltaShape shape;
    int layers = 0;
    PassLimits limits;
    int spare_states = 0;
  };

  static MemoryNeeds Needs(const Size& size, const DeviceSizes& sizes);

  RecurrentStates(Device& device, const Size& size);

  // Sets the rows for the layers that follow. Throws Error as StatePlanner does. Cannot be
  // recorded.
  void Prepare(const RaggedRows& rows);
  // `projected` is [channels ‖ z], in a bucket of rows. `args` has the weights, `hidden` and `out`.
  // May be recorded.
  void Run(int layer, const Matrix& projected, DeltaRuleArgs args);
  // Takes the kept tentative rows into every layer's state. Otherwise as Prepare.
  void Accept(const RaggedRows& rows, std::span<const int32_t> kept);

 private:
  // Where each list begins, so that one upload brings all and a bucket's graph finds them.
  struct Lists {
    Lists(const Size& size, int row_count, int track_count);
    size_t MostBytes(const PassLimits& limits) const;

    int rows;
    int tracks;
    size_t tracks_at;
    size_t stores_at;
    size_t chunks_at;
  };

  static Lists ListsOfBucket(const Size& size, int bucket);
  void Upload(const StateWork& work, const Lists& lists);
  DeltaScanArgs ScanOf(const Lists& lists, int layer) const;
  ByteRows Log(int layer) const;

  Device& device_;
  Size size_;
  StatePlanner planner_;
  // Both hold each entry's layers side by side.
  DeviceArray<std::byte> states_;
  DeviceArray<std::byte> log_;
  DeviceArray<std::byte> records_;
  DeviceArray<std::byte> lists_;
  std::vector<std::byte> host_lists_;
};

}  // namespace outrider::nn
