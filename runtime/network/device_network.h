#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "outrider/memory_needs.h"
#include "outrider/model.h"
#include "runtime/network/kv_caches.h"
#include "runtime/network/network_weights.h"
#include "runtime/network/program.h"
#include "runtime/network/recurrent_states.h"
#include "runtime/parallel/collectives.h"

namespace outrider::nn {

// One rank's part of a network, on its device. With several, each makes every call, with the same
// rows; tokens count only on rank 0.
class DeviceNetwork final : public Network {
 public:
  // What it will allocate, besides the quantizer's matrices. Its tensors are of type `stored`.
  static MemoryNeeds Needs(const Blueprint& blueprint, const PassLimits& limits,
                           const DeviceSizes& sizes, DType stored, int spare_states = 0);

  // Needs no help from other ranks. Throws Error.
  DeviceNetwork(const Blueprint& blueprint, WeightSource source, const Surroundings& surroundings);
  DeviceNetwork(const DeviceNetwork&) = delete;
  DeviceNetwork& operator=(const DeviceNetwork&) = delete;
  ~DeviceNetwork() override { device_.Forget(this); }

  Matrix View(Value value, int rows) const override;
  void Run(int pass, const RaggedRows& rows, const TokenId* tokens) override;

  KvCaches& Caches() { return caches_; }
  const KvCaches& Caches() const { return caches_; }
  // The recurrent states' part of InternalModel::Accept.
  void AcceptIntoStates(const RaggedRows& rows, std::span<const int32_t> kept);
  // Runs every pass in every bucket, so that no step records a graph or loads a kernel.
  void WarmUp();

  // For a Model, which runs its output head on just some rows.
  DenseLinear& Table(int index) const { return *weights_.tables[index]; }
  Linear& Head(int table) const { return weights_.Head(table); }
  // Null for a quantized head.
  DenseLinear* DenseHead(int table) const { return weights_.tables[table].get(); }
  // Scales and caps what a head gives.
  void FinishLogits(const op::Score& head, const Matrix& logits) const;
  const float* ExpertShare() const { return expert_lists_.ReadShare(); }
  // Null for one rank. It has room to join logits.
  Collectives* GetCollectives() { return collectives_ ? &*collectives_ : nullptr; }

 private:
  void PrepareCaches(const RaggedRows& rows);
  Matrix Rows(Value value, int count) const;
  RmsNormArgs NormOf(const Operation& step, int rows) const;
  // False unless `next` is a product of what `step` makes, and its Linear does both.
  bool ExecuteAsOne(const Operation& step, const Operation& next, int rows);
  void Execute(const Operation& step, int rows, const TokenId* tokens);

  Device& device_;
  Model* target_;
  std::vector<Pass> passes_;
  Program program_;
  ExpertLists expert_lists_;
  NetworkWeights weights_;
  KvCaches caches_;
  // Those that rows may name.
  int slots_;
  std::optional<RecurrentStates> states_;
  std::vector<DeviceMatrix> buffers_;
  std::optional<Collectives> collectives_;
};

// The same rows with no device_masks. Waits for the device.
RaggedRows WithMasksOnHost(Device& device, RaggedRows rows);

// Calls `run` with rows on the null page, once for each bucket up to that of `most_rows`.
void ForEachBucket(const Device& device, int most_rows,
                   const std::function<void(const RaggedRows&)>& run);

}  // namespace outrider::nn
