#include "runtime/cuda/nccl_exchange.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <nccl.h>
#include <spdlog/spdlog.h>

#include <cstdlib>
#include <cstring>

#include "outrider/cuda_check.h"
#include "runtime/cuda/kernels/parts.h"

namespace outrider {
namespace {

// The library stays loaded, since it starts threads.
class Nccl {
  template <typename Function>
  Function* Find(const char* name) const {
    void* address = dlsym(library_, name);
    if (address == nullptr) throw Error(fmt::format("NCCL is too old: it lacks {}", name));
    return reinterpret_cast<Function*>(address);
  }

  static void* Open() {
    if (void* library = dlopen("libnccl.so.2", RTLD_NOW)) return library;
    throw Error(fmt::format(
        "several GPUs need NCCL: install libnccl2, or add its folder to LD_LIBRARY_PATH ({})",
        dlerror()));
  }

  void* library_ = Open();

 public:
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define OUTRIDER_NCCL_FUNCTION(member, name) decltype(name)* member = Find<decltype(name)>(#name)
  OUTRIDER_NCCL_FUNCTION(get_unique_id, ncclGetUniqueId);
  OUTRIDER_NCCL_FUNCTION(init_rank, ncclCommInitRank);
  OUTRIDER_NCCL_FUNCTION(abort, ncclCommAbort);
  OUTRIDER_NCCL_FUNCTION(get_async_error, ncclCommGetAsyncError);
  OUTRIDER_NCCL_FUNCTION(get_error_string, ncclGetErrorString);
  OUTRIDER_NCCL_FUNCTION(get_last_error, ncclGetLastError);
  OUTRIDER_NCCL_FUNCTION(group_start, ncclGroupStart);
  OUTRIDER_NCCL_FUNCTION(group_end, ncclGroupEnd);
  OUTRIDER_NCCL_FUNCTION(broadcast, ncclBroadcast);
  OUTRIDER_NCCL_FUNCTION(all_gather, ncclAllGather);
  OUTRIDER_NCCL_FUNCTION(send, ncclSend);
  OUTRIDER_NCCL_FUNCTION(receive, ncclRecv);
#undef OUTRIDER_NCCL_FUNCTION

  void Check(ncclResult_t result, const char* what) const {
    if (result == ncclSuccess) return;
    throw DeviceError(fmt::format("NCCL failed in {}: {}. {}", what, get_error_string(result),
                                  get_last_error(nullptr)));
  }
};

class NcclExchange final : public Exchange {
 public:
  NcclExchange(Device& device, const ncclUniqueId& id, int rank, int ranks)
      : type_(device.ActivationType()), stream_(StreamOf(device)), rank_(rank), ranks_(ranks) {
    nccl_.Check(nccl_.init_rank(&communicator_, ranks, id, rank), "connecting the ranks");
  }

  // Destroying it in good order would wait for the other ranks to do the same.
  ~NcclExchange() override {
    if (nccl_.abort(communicator_) != ncclSuccess) spdlog::warn("NCCL failed in clean-up");
  }

  int Rank() const override { return rank_; }
  int Ranks() const override { return ranks_; }

  void Prepare(Device& device) override {
    constexpr size_t kLargeBytes = size_t{4} << 20;
    const DeviceArray<std::byte> sent(device, kLargeBytes * ranks_);
    const DeviceArray<std::byte> received(device, sent.Size());
    for (const size_t bytes : {size_t{256}, kLargeBytes}) {
      Broadcast(sent.Data(), bytes);
      Gather(sent.Data(), received.Data(), bytes);
      AllGather(sent.Data(), received.Data(), bytes);
      if (ranks_ > 2) AllToAll(sent.Data(), received.Data(), bytes);
    }
    device.Wait();
  }

  void Broadcast(void* data, size_t bytes) override {
    nccl_.Check(nccl_.broadcast(data, data, bytes, ncclInt8, 0, communicator_, stream_),
                "a broadcast");
  }

  void Gather(const void* own, void* all, size_t bytes) override {
    nccl_.Check(nccl_.group_start(), "a gather");
    Send(own, bytes, 0);
    for (int peer = 0; rank_ == 0 && peer < ranks_; ++peer) ReceivePart(all, bytes, peer);
    nccl_.Check(nccl_.group_end(), "a gather");
  }

  void AllGather(const void* own, void* all, size_t bytes) override {
    nccl_.Check(nccl_.all_gather(own, all, bytes, ncclInt8, communicator_, stream_),
                "an all-gather");
  }

  void AllToAll(const void* sent, void* received, size_t bytes) override {
    nccl_.Check(nccl_.group_start(), "an all-to-all");
    for (int peer = 0; peer < ranks_; ++peer) {
      Send(static_cast<const std::byte*>(sent) + peer * bytes, bytes, peer);
      ReceivePart(received, bytes, peer);
    }
    nccl_.Check(nccl_.group_end(), "an all-to-all");
  }

  void AddParts(const void* parts, int64_t elements, void* sum) override {
    LaunchAddParts({stream_}, {parts, type_, ranks_, elements}, sum);
  }

  void JoinParts(const Matrix& first_part, const Matrix& out) override {
    LaunchJoinParts({stream_}, first_part, out);
  }

  void Check() override {
    ncclResult_t state = ncclSuccess;
    nccl_.Check(nccl_.get_async_error(communicator_, &state), "reporting its state");
    if (state != ncclInProgress) nccl_.Check(state, "queued work");
  }

 private:
  void Send(const void* from, size_t bytes, int peer) {
    nccl_.Check(nccl_.send(from, bytes, ncclInt8, peer, communicator_, stream_), "a send");
  }

  void ReceivePart(void* all, size_t bytes, int peer) {
    nccl_.Check(nccl_.receive(static_cast<std::byte*>(all) + peer * bytes, bytes, ncclInt8, peer,
                              communicator_, stream_),
                "a receive");
  }

  const Nccl nccl_;
  DType type_;
  cudaStream_t stream_;
  int rank_;
  int ranks_;
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

std::string NcclGpuIdentity() {
  int ordinal = 0;
  CheckCuda(cudaGetDevice(&ordinal), "finding the GPU");
  cudaDeviceProp properties = {};
  CheckCuda(cudaGetDeviceProperties(&properties, ordinal), "reading the GPU's properties");
  const char* host = std::getenv("NCCL_HOSTID");
  return std::string(properties.uuid.bytes, sizeof(properties.uuid.bytes)) + (host ? host : "");
}

std::string MakeNcclId() {
  const Nccl nccl;
  ncclUniqueId id = {};
  nccl.Check(nccl.get_unique_id(&id), "making an id");
  return {id.internal, sizeof(id.internal)};
}

std::unique_ptr<Exchange> MakeNcclExchange(Device& device, const std::string& id, int rank,
                                           int ranks) {
  ncclUniqueId unique = {};
  if (id.size() != sizeof(unique.internal)) throw Error("rank 0 has another version of NCCL");
  std::memcpy(unique.internal, id.data(), id.size());
  return std::make_unique<NcclExchange>(device, unique, rank, ranks);
}

}  // namespace outrider
