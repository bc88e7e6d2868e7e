#include "runtime/cuda/cuda_device.h"

#include <fmt/core.h>
#include <nvtx3/nvToolsExt.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <map>
#include <utility>
#include <vector>

#include "outrider/cuda_check.h"
#include "runtime/cuda/cuda_library.h"
#include "runtime/cuda/cuda_operations.h"
#include "runtime/cuda/cuda_sizes.h"
#include "runtime/cuda/kernels/rowwise.h"
#include "runtime/cuda/nccl_exchange.h"

namespace outrider {
namespace {

// A step uses a small part of it. Loading fills it, and waits whenever it is full.
constexpr size_t kStagingBytes = size_t{64} << 20;
constexpr size_t kPieceBytes = size_t{4} << 20;

// For a failure in clean-up, which cannot throw.
void WarnIfFailed(cudaError_t result) noexcept {
  if (result != cudaSuccess)
    spdlog::warn("CUDA failed in clean-up: {}", cudaGetErrorString(result));
}

template <auto kDestroy>
struct Destroyer {
  void operator()(auto handle) const noexcept { WarnIfFailed(kDestroy(handle)); }
};

using StreamHandle = std::unique_ptr<CUstream_st, Destroyer<cudaStreamDestroy>>;
using EventHandle = std::unique_ptr<CUevent_st, Destroyer<cudaEventDestroy>>;
using GraphHandle = std::unique_ptr<CUgraph_st, Destroyer<cudaGraphDestroy>>;
using RecordingHandle = std::unique_ptr<CUgraphExec_st, Destroyer<cudaGraphExecDestroy>>;
using PinnedHandle = std::unique_ptr<void, Destroyer<cudaFreeHost>>;

// Takes ownership of what `create` writes to its argument.
template <typename Handle, typename Create>
Handle Own(const char* what, const Create& create) {
  typename Handle::pointer raw = nullptr;
  CheckCuda(create(&raw), what);
  return Handle(raw);
}

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(const CudaOptions& options) : options_(options) {
    cudaDeviceProp properties = {};
    CheckCuda(cudaSetDevice(options.ordinal), "choosing the GPU");
    CheckCuda(cudaGetDeviceProperties(&properties, options.ordinal),
              "reading the GPU's properties");
    name_ = properties.name;
    stream_ = Own<StreamHandle>("creating a stream", [](cudaStream_t* stream) {
      return cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
    });
    staging_ = Own<PinnedHandle>(
        "pinning memory", [](void** memory) { return cudaMallocHost(memory, kStagingBytes); });
    for (EventHandle& mark : marks_) {
      mark = Own<EventHandle>("creating an event",
                              [](cudaEvent_t* event) { return cudaEventCreate(event); });
    }
    queue_ = {stream_.get(), properties.multiProcessorCount,
              properties.major == 9 && HasHopperCode() &&
                  std::getenv("OUTRIDER_CUDA_PORTABLE") == nullptr};
    operations_ = MakeCudaOperations(*this, queue_, options.only_cublas);
  }

  ~CudaDevice() override { WarnIfFailed(cudaStreamSynchronize(queue_.stream)); }

  DeviceKind Kind() const override { return DeviceKind::kCuda; }
  std::string Name() const override { return name_; }
  DType ActivationType() const override { return options_.activation_type; }
  void* Stream() override { return queue_.stream; }
  Operations& Ops() override { return *operations_; }
  int RowBucket(int rows) const override { return CudaRowBucket(rows); }

  MemoryInfo Memory() const override {
    MemoryInfo info = {.allocations = allocations_};
    for (const auto& [memory, bytes] : sizes_) info.allocated_bytes += bytes;
    CheckCuda(cudaMemGetInfo(&info.free_bytes, &info.total_bytes), "reading free memory");
    return info;
  }

  void* Allocate(size_t bytes) override {
    if (bytes == 0) return nullptr;
    void* memory = nullptr;
    const cudaError_t result = cudaMalloc(&memory, bytes);
    if (result == cudaErrorMemoryAllocation) {
      static_cast<void>(cudaGetLastError());  // The same error, which would otherwise resurface.
      throw Error(fmt::format("the GPU is out of memory: {} MiB were asked for, and {} are free",
                              bytes >> 20, Memory().free_bytes >> 20));
    }
    CheckCuda(result, "allocating memory");
    sizes_[memory] = bytes;
    ++allocations_;
    Clear(memory, bytes);
    return memory;
  }

  void Free(void* memory) noexcept override {
    WarnIfFailed(cudaStreamSynchronize(queue_.stream));
    WarnIfFailed(cudaFree(memory));
    sizes_.erase(memory);
  }

  void Upload(void* to, const void* from, size_t bytes) override {
    for (size_t done = 0; done < bytes; done += kPieceBytes) {
      const size_t piece = std::min(kPieceBytes, bytes - done);
      void* slice = std::memcpy(TakeSlice(piece), static_cast<const char*>(from) + done, piece);
      CheckCuda(cudaMemcpyAsync(static_cast<char*>(to) + done, slice, piece, cudaMemcpyHostToDevice,
                                queue_.stream),
                "uploading");
    }
  }

  void Scatter(int32_t* to, std::span<const IndexedValue> values) override {
    while (!values.empty()) {
      const auto piece = values.first(std::min(values.size(), kPieceBytes / sizeof(IndexedValue)));
      void* slice = std::memcpy(TakeSlice(piece.size_bytes()), piece.data(), piece.size_bytes());
      LaunchScatter(queue_, to, static_cast<IndexedValue*>(slice), static_cast<int>(piece.size()));
      values = values.subspan(piece.size());
    }
  }

  void Download(void* to, const void* from, size_t bytes) override {
    for (size_t done = 0; done < bytes; done += kPieceBytes) {
      const size_t piece = std::min(kPieceBytes, bytes - done);
      void* slice = TakeSlice(piece);
      CheckCuda(cudaMemcpyAsync(slice, static_cast<const char*>(from) + done, piece,
                                cudaMemcpyDeviceToHost, queue_.stream),
                "downloading");
      deliveries_.push_back({static_cast<char*>(to) + done, slice, piece});
    }
  }

  void Copy(void* to, const void* from, size_t bytes) override {
    CheckCuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, queue_.stream), "copying");
  }

  void Clear(void* memory, size_t bytes) override {
    if (bytes > 0) CheckCuda(cudaMemsetAsync(memory, 0, bytes, queue_.stream), "clearing memory");
  }

  void Wait() override {
    CheckCuda(cudaStreamSynchronize(queue_.stream), "running queued work");
    for (const Delivery& delivery : deliveries_) {
      std::memcpy(delivery.to, delivery.from, delivery.bytes);
    }
    deliveries_.clear();
    staged_bytes_ = 0;
  }

  bool HasDownloads() const override { return !deliveries_.empty(); }

  void Replay(ReplayKey key, const std::function<void()>& work) override {
    if (!options_.use_graphs) {
      work();
      return;
    }
    RecordingHandle& recording = recordings_[key.owner][key.variant];
    if (!recording) recording = Record(work);
    CheckCuda(cudaGraphLaunch(recording.get(), queue_.stream), "replaying a graph");
  }

  void Forget(const void* owner) noexcept override { recordings_.erase(owner); }

  void MarkTime(int mark) override {
    CheckCuda(cudaEventRecord(marks_.at(mark).get(), queue_.stream), "marking the time");
  }

  double SecondsBetween(int first_mark, int second_mark) override {
    float milliseconds = 0;
    CheckCuda(cudaEventElapsedTime(&milliseconds, marks_.at(first_mark).get(),
                                   marks_.at(second_mark).get()),
              "reading the time");
    return milliseconds / 1000.0;
  }

  void BeginRange(const char* name) noexcept override { nvtxRangePushA(name); }
  void EndRange() noexcept override { nvtxRangePop(); }

 private:
  struct Delivery {
    void* to;
    const void* from;
    size_t bytes;
  };

  // Pinned memory that nothing else uses until the next wait.
  void* TakeSlice(size_t bytes) {
    if (recording_) throw Error("work given to Device::Replay may not upload or download");
    if (staged_bytes_ + bytes > kStagingBytes) Wait();
    void* slice = static_cast<char*>(staging_.get()) + staged_bytes_;
    staged_bytes_ += CeilDiv<size_t>(bytes, 64) * 64;
    return slice;
  }

  RecordingHandle Record(const std::function<void()>& work) {
    CheckCuda(cudaStreamBeginCapture(queue_.stream, cudaStreamCaptureModeThreadLocal),
              "recording a graph");
    recording_ = true;
    std::exception_ptr failure;
    try {
      work();
    } catch (...) {
      failure = std::current_exception();  // The capture must end either way.
    }
    recording_ = false;
    cudaGraph_t raw = nullptr;
    const cudaError_t ended = cudaStreamEndCapture(queue_.stream, &raw);
    const GraphHandle graph(raw);
    if (failure) std::rethrow_exception(failure);
    CheckCuda(ended, "recording a graph");
    return Own<RecordingHandle>("instantiating a graph", [&](cudaGraphExec_t* recording) {
      return cudaGraphInstantiate(recording, graph.get(), 0);
    });
  }

  CudaOptions options_;
  std::string name_;
  StreamHandle stream_;
  CudaQueue queue_;
  PinnedHandle staging_;
  size_t staged_bytes_ = 0;
  std::vector<Delivery> deliveries_;
  std::array<EventHandle, kTimeMarks> marks_;
  int64_t allocations_ = 0;
  std::map<const void*, std::map<uint64_t, RecordingHandle>> recordings_;
  bool recording_ = false;
  std::map<void*, size_t> sizes_;
  std::unique_ptr<Operations> operations_;
};

std::unique_ptr<Device> OpenCudaDevice(const CudaOptions& options) {
  return std::make_unique<CudaDevice>(options);
}

}  // namespace
}  // namespace outrider

extern "C" const outrider::CudaLibrary outrider_cuda_library = {
    outrider::OpenCudaDevice, outrider::NcclGpuIdentity, outrider::MakeNcclId,
    outrider::MakeNcclExchange};
