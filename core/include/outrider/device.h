#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <type_traits>

#include "outrider/types.h"

namespace outrider {

class Operations;

// Names one recording of Device::Replay.
struct ReplayKey {
  // The object whose work it is.
  const void* owner = nullptr;
  // Tells that owner's recordings apart.
  uint64_t variant = 0;
};

// One element that Device::Scatter writes.
struct IndexedValue {
  int64_t index = 0;
  int32_t value = 0;
};

struct MemoryInfo {
  size_t total_bytes = 0;
  size_t free_bytes = 0;
  // What Device::Allocate has handed out, and not got back.
  size_t allocated_bytes = 0;
  // How often it has handed out any.
  int64_t allocations = 0;
};

// A GPU, or the CPU, with one in-order queue of work. The CPU device runs work as it is queued, and
// its "device memory" is ordinary memory.
//
// One thread at a time may use a device and what it made, and it outlives all that it made. Every
// method throws DeviceError if the device fails.
class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceKind Kind() const = 0;
  // For people, such as "NVIDIA H100 80GB HBM3".
  virtual std::string Name() const = 0;
  // The element type of activations and KV.
  virtual DType ActivationType() const = 0;
  virtual MemoryInfo Memory() const = 0;
  // The cudaStream_t on which a plugin launches its own kernels. Null on the CPU.
  virtual void* Stream() = 0;
  virtual Operations& Ops() = 0;

  // Zeroed device memory, aligned to 256 bytes; null for no bytes. Call it at start, never in a
  // step, and prefer DeviceArray. Throws Error if the memory is not there.
  virtual void* Allocate(size_t bytes) = 0;
  virtual void Free(void* memory) noexcept = 0;

  // Queues a copy to the device. `from` may be reused as soon as this returns.
  virtual void Upload(void* to, const void* from, size_t bytes) = 0;
  // Queues to[index] = value for each of `values`, host data, whose indexes all differ.
  virtual void Scatter(int32_t* to, std::span<const IndexedValue> values) = 0;
  // Queues a copy to the host. `to` must stay valid until the next Wait, which fills it, on
  // the CPU too. In a step, see Proposer::Downloaded.
  virtual void Download(void* to, const void* from, size_t bytes) = 0;
  // Queues a copy between parts of device memory that do not overlap.
  virtual void Copy(void* to, const void* from, size_t bytes) = 0;
  // Queues the zeroing of device memory.
  virtual void Clear(void* memory, size_t bytes) = 0;
  // Returns once all queued work is done. Inside a step only the engine calls it.
  virtual void Wait() = 0;
  // Whether a Download has yet to be filled.
  virtual bool HasDownloads() const = 0;

  // Queues `work`. A GPU records it as a CUDA graph on the first call with `key`, which belongs at
  // start, and replays that from then on. So `work` must queue the same launches with the same
  // arguments each time, and may not upload, download, wait or call Replay.
  virtual void Replay(ReplayKey key, const std::function<void()>& work) = 0;
  // Drops an owner's recordings. Call it before freeing the memory that they use.
  virtual void Forget(const void* owner) noexcept = 0;
  // The row count to which a recorded pass of `rows` is padded, so that few recordings serve all.
  // It never falls as `rows` rises, and a bucket is its own bucket. The CPU pads nothing.
  virtual int RowBucket(int rows) const = 0;

  // Names a stretch of the host's work for profilers, as an NVTX range on a GPU. Ranges nest.
  virtual void BeginRange(const char* /*name*/) noexcept {}
  virtual void EndRange() noexcept {}

 protected:
  static constexpr int kTimeMarks = 8;

 private:
  // The engine times its steps with these.
  friend class TimeMarks;
  virtual void MarkTime(int mark) = 0;
  virtual double SecondsBetween(int first_mark, int second_mark) = 0;
};

// Owns zeroed device memory for `size` elements.
template <typename T>
class DeviceArray {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  DeviceArray() = default;
  DeviceArray(Device& device, size_t size)
      : memory_(static_cast<T*>(device.Allocate(size * sizeof(T))), Deleter{&device}),
        size_(size) {}

  // A device pointer; null when empty.
  T* Data() const { return memory_.get(); }
  size_t Size() const { return size_; }

  // As Device::Upload and Device::Download, from element `offset` on.
  void Upload(std::span<const T> from, size_t offset = 0) {
    memory_.get_deleter().device->Upload(Data() + offset, from.data(), from.size_bytes());
  }
  void Download(std::span<T> to, size_t offset = 0) const {
    memory_.get_deleter().device->Download(to.data(), Data() + offset, to.size_bytes());
  }

 private:
  struct Deleter {
    Device* device;
    void operator()(T* memory) const noexcept { device->Free(memory); }
  };

  std::unique_ptr<T, Deleter> memory_;
  size_t size_ = 0;
};

}  // namespace outrider
