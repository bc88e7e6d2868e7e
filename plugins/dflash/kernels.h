#pragma once

#include <memory>
#include <variant>

#include "outrider/device.h"
#include "steps.h"

namespace outrider::dflash {

// Runs steps.h on one device. Calls queue work.
class Kernels {
 public:
  using TeamStep = std::variant<Select, Reconsider, GrowTrees>;

  virtual ~Kernels() = default;

  virtual void Rank(const Ranking& ranking) = 0;
  virtual void Run(const TeamStep& step) = 0;
};

// `device` must outlive them. `chunk_words` is heads::ChunkWords for the largest Ranking.
std::unique_ptr<Kernels> MakeCpuKernels(Device& device);
std::unique_ptr<Kernels> MakeCudaKernels(Device& device, size_t chunk_words);

}  // namespace outrider::dflash
