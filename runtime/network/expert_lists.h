#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "outrider/device.h"
#include "runtime/network/blueprint.h"
#include "runtime/routing.h"

namespace outrider::nn {

// What a network's routers write and its experts read, in device memory. All layers use the same
// lists in turn. With no experts it allocates nothing. `device` must outlive it.
class ExpertLists {
 public:
  // For passes of up to `rows`, padding included.
  static size_t Bytes(const Blueprint& blueprint, int rows);
  ExpertLists(Device& device, const Blueprint& blueprint, int rows);

  // Queues the start of a pass, whose padding chooses no expert. It cannot be recorded.
  void Prepare(int real_rows);

  ExpertRouting Routing(int mixture) const;
  RouterArgs RouterOf(const op::Route& route, const Matrix& in, const Matrix& router,
                      const Matrix& logits) const;
  ExpertSum SumOf(const Matrix& parts, const Matrix& shared) const;
  ExpertBias BiasOf(const float* biases) const {
    return {biases, words_.Data() + layout_.pair_experts};
  }
  // As InternalModel::ExpertShare.
  float* ReadShare() const;

 private:
  // Where each array begins among the words, and where they end.
  struct Layout {
    Layout(const Blueprint& blueprint, int rows);

    size_t tile_pairs = 0;
    size_t tile_experts = 0;
    size_t pair_experts = 0;
    size_t weights = 0;
    size_t relay = 0;
    // The real rows, the share that was read, and each mixture's ExpertRouting::tiles_and_one.
    size_t of_pass = 0;
    size_t end = 0;
  };

  ExpertShape shape_;
  IndexRange own_;
  std::vector<bool> renormalizes_;
  Layout layout_;
  DeviceArray<int32_t> words_;
  std::vector<int32_t> start_of_pass_;
};

}  // namespace outrider::nn
