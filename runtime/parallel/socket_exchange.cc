#include "runtime/parallel/socket_exchange.h"

#include <algorithm>
#include <cstring>

#include "outrider/error.h"

namespace outrider {
namespace {

std::byte* PartOf(void* parts, int index, size_t bytes) {
  return static_cast<std::byte*>(parts) + index * bytes;
}

class SocketExchange final : public Exchange {
 public:
  SocketExchange(std::vector<const Socket*> sockets, int rank, int ranks)
      : sockets_(std::move(sockets)), rank_(rank), ranks_(ranks) {}

  int Rank() const override { return rank_; }
  int Ranks() const override { return ranks_; }

  void Broadcast(void* data, size_t bytes) override {
    if (rank_ > 0) return Receive(0, data, bytes);
    for (int peer = 1; peer < ranks_; ++peer) Send(peer, data, bytes);
  }

  void Gather(const void* own, void* all, size_t bytes) override {
    if (rank_ > 0) return Send(0, own, bytes);
    std::memmove(all, own, bytes);
    for (int peer = 1; peer < ranks_; ++peer) Receive(peer, PartOf(all, peer, bytes), bytes);
  }

  void AllGather(const void* own, void* all, size_t bytes) override {
    Gather(own, all, bytes);
    Broadcast(all, ranks_ * bytes);
  }

  void AllToAll(const void* sent, void* received, size_t bytes) override {
    if (rank_ == 0) relayed_.resize(bytes * ranks_ * ranks_);
    Gather(sent, relayed_.data(), ranks_ * bytes);
    if (rank_ > 0) return Receive(0, received, ranks_ * bytes);
    // Rank 0's own parts come last, and stay.
    for (int to = ranks_ - 1; to >= 0; --to) {
      for (int from = 0; from < ranks_; ++from) {
        std::memcpy(PartOf(received, from, bytes),
                    PartOf(relayed_.data(), from * ranks_ + to, bytes), bytes);
      }
      if (to > 0) Send(to, received, ranks_ * bytes);
    }
  }

  void AddParts(const void* parts, int64_t elements, void* sum) override {
    const auto* from = static_cast<const float*>(parts);
    auto* to = static_cast<float*>(sum);
    std::copy_n(from, elements, to);
    for (int part = 1; part < ranks_; ++part) {
      for (int64_t i = 0; i < elements; ++i) to[i] += from[part * elements + i];
    }
  }

  void JoinParts(const Matrix& first_part, const Matrix& out) override {
    const int width = first_part.columns;
    for (int row = 0; row < out.rows; ++row) {
      for (int part = 0, first = 0; first < out.columns; ++part, first += width) {
        std::copy_n(first_part.Row<float>(part * first_part.rows + row),
                    std::min(width, out.columns - first), out.Row<float>(row) + first);
      }
    }
  }

 private:
  void Send(int peer, const void* data, size_t bytes) const {
    With(peer, [&](const Socket& socket) { socket.Send(data, bytes); });
  }

  void Receive(int peer, void* data, size_t bytes) const {
    With(peer, [&](const Socket& socket) { socket.Receive(data, bytes); });
  }

  void With(int peer, const auto& transfer) const {
    try {
      transfer(*sockets_[std::max(peer - 1, 0)]);
    } catch (const Error& error) {
      throw DeviceError("rank " + std::to_string(peer) + " is gone: " + error.what());
    }
  }

  std::vector<const Socket*> sockets_;
  int rank_;
  int ranks_;
  std::vector<std::byte> relayed_;
};

}  // namespace

std::unique_ptr<Exchange> MakeSocketExchange(std::vector<const Socket*> sockets, int rank,
                                             int ranks) {
  return std::make_unique<SocketExchange>(std::move(sockets), rank, ranks);
}

}  // namespace outrider
