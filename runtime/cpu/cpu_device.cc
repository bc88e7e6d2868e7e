#include "runtime/cpu/cpu_device.h"

#include <fmt/core.h>

#include <array>
#include <chrono>
#include <cstring>
#include <vector>

#include "outrider/error.h"
#include "runtime/cpu/cpu_operations.h"
#include "runtime/cpu/host_memory.h"
#include "runtime/cpu/instruction_set.h"
#include "runtime/cpu/machine.h"
#include "runtime/cpu/row_kernels.h"

namespace outrider {
namespace {

constexpr int kMaxThreads = 1024;

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads)
      : workers_(threads), operations_(cpu::MakeCpuOperations(*this, workers_)) {}

  DeviceKind Kind() const override { return DeviceKind::kCpu; }
  std::string Name() const override {
    const int threads = workers_.Threads();
    return fmt::format("CPU ({} thread{}, {})", threads, threads == 1 ? "" : "s",
                       cpu::InstructionSet());
  }
  DType ActivationType() const override { return DType::kFloat32; }
  MemoryInfo Memory() const override {
    MemoryInfo info = cpu::MachineMemory();
    info.allocated_bytes = memory_.AllocatedBytes();
    info.allocations = allocations_;
    return info;
  }
  void* Stream() override { return nullptr; }
  Operations& Ops() override { return *operations_; }

  void* Allocate(size_t bytes) override {
    allocations_ += bytes > 0 ? 1 : 0;
    return memory_.Allocate(bytes);
  }
  void Free(void* memory) noexcept override { memory_.Free(memory); }

  void Upload(void* to, const void* from, size_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
  void Scatter(int32_t* to, std::span<const IndexedValue> values) override {
    for (const IndexedValue& element : values) to[element.index] = element.value;
  }
  // Late, so that code which reads too early fails here as it would on a GPU.
  void Download(void* to, const void* from, size_t bytes) override {
    const auto* first = static_cast<const std::byte*>(from);
    if (bytes > 0) downloads_.push_back({to, {first, first + bytes}});
  }
  void Copy(void* to, const void* from, size_t bytes) override { Upload(to, from, bytes); }
  void Clear(void* memory, size_t bytes) override {
    if (bytes > 0) std::memset(memory, 0, bytes);
  }
  void Wait() override {
    for (const auto& [to, bytes] : downloads_) std::memcpy(to, bytes.data(), bytes.size());
    downloads_.clear();
  }
  bool HasDownloads() const override { return !downloads_.empty(); }

  void Replay(ReplayKey /*key*/, const std::function<void()>& work) override { work(); }
  void Forget(const void* /*owner*/) noexcept override {}
  int RowBucket(int rows) const override { return rows; }

  void MarkTime(int mark) override { marks_.at(mark) = std::chrono::steady_clock::now(); }
  double SecondsBetween(int first_mark, int second_mark) override {
    return std::chrono::duration<double>(marks_.at(second_mark) - marks_.at(first_mark)).count();
  }

 private:
  struct Delivery {
    void* to;
    std::vector<std::byte> bytes;
  };

  cpu::Workers workers_;
  cpu::HostMemory memory_;
  std::unique_ptr<Operations> operations_;
  std::array<std::chrono::steady_clock::time_point, kTimeMarks> marks_;
  int64_t allocations_ = 0;
  std::vector<Delivery> downloads_;
};

}  // namespace

std::unique_ptr<Device> MakeCpuDevice(int threads) {
  if (threads < 0 || threads > kMaxThreads) {
    throw Error(
        fmt::format("the CPU's thread count is {}, but must be 1 to {}, or 0 for every core",
                    threads, kMaxThreads));
  }
  cpu::CapInstructionSet();
  return std::make_unique<CpuDevice>(threads > 0 ? threads : cpu::UsableCores());
}

}  // namespace outrider
