// Blocking TCP between ranks. Failures throw Error with the system's cause.
#pragma once

#include <chrono>
#include <cstddef>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace google::protobuf {
class MessageLite;
}

namespace outrider {

// Owns a file descriptor, or none.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int Number() const { return number_; }
  bool IsOpen() const { return number_ >= 0; }

 private:
  int number_;
};

// One thread may send while another receives.
class Socket : public Descriptor {
 public:
  using Descriptor::Descriptor;

  // Tries each of the name's addresses once.
  static Socket Connect(const std::string& host, int port);

  void Send(const void* data, size_t bytes) const;
  void Receive(void* data, size_t bytes) const;
  // As much as has arrived, which after WaitForInput is something.
  size_t ReceiveSome(void* data, size_t most_bytes) const;

  void Send(const google::protobuf::MessageLite& message) const;
  void Receive(google::protobuf::MessageLite& message) const;

  // Makes a receive fail after so long. 0 means never.
  void SetTimeout(std::chrono::seconds timeout) const;
  // Makes an idle connection fail some ten seconds after the other machine has gone silent.
  void KeepAlive() const;
  std::string PeerAddress() const;
};

class Listener : public Descriptor {
 public:
  // An empty `host` means every address, and port 0 any free one.
  Listener(const std::string& host, int port);

  int Port() const;
  // Never waits. Not open if no connection is there.
  Socket Accept() const;
};

// The indexes of those that have input or have failed, as soon as there are any. A negative
// descriptor is passed over.
std::vector<int> WaitForInput(std::span<const int> descriptors, std::chrono::milliseconds timeout);

inline bool HasInput(const Descriptor& descriptor, std::chrono::milliseconds timeout) {
  const int number = descriptor.Number();
  return !WaitForInput({&number, 1}, timeout).empty();
}

}  // namespace outrider
