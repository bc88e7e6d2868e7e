#pragma once

#include <memory>
#include <vector>

#include "outrider/device.h"
#include "outrider/model_shape.h"
#include "runtime/exchange.h"
#include "runtime/library/device_spec.h"
#include "runtime/parallel/job.h"

namespace outrider {

namespace job {
class Command;
class Reply;
}  // namespace job

// The devices of a job's ranks, connected, as rank 0 sees them. A job has one, and it and `device`
// must outlive the models that are spread over it. For the thread that uses the device.
class RankGroup {
 public:
  // Has every other rank open a device like `device`. Throws Error, with the rank counts that would
  // work for `target`, if ranks share a GPU. If they cannot connect, the job fails.
  RankGroup(Job& job, Device& device, const DeviceOptions& options, const ModelShape& target);
  RankGroup(const RankGroup&) = delete;
  RankGroup& operator=(const RankGroup&) = delete;
  ~RankGroup();

  Job& GetJob() { return job_; }
  Exchange& GetExchange() { return *exchange_; }
  // Of each rank, once it was connected.
  const std::vector<MemoryInfo>& Memory() const { return memory_; }
  // The number by which commands name the model that is loaded next.
  int NumberModel() { return models_++; }

  // To and from rank 1 and up. If one is gone, the job fails.
  void Send(const job::Command& command);
  std::vector<job::Reply> Collect();

 private:
  void OpenDevices(Device& device, const DeviceOptions& options, const ModelShape& target);
  void Connect(Device& device);

  Job& job_;
  std::unique_ptr<Exchange> exchange_;
  std::vector<MemoryInfo> memory_;
  int models_ = 0;
};

}  // namespace outrider
