#include "runtime/parallel/socket.h"

#include <google/protobuf/message_lite.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <memory>
#include <system_error>

#include "outrider/error.h"

namespace outrider {
namespace {

constexpr timeval kConnectTimeout = {.tv_sec = 5};

[[noreturn]] void FailWith(int cause) {
  throw Error(std::generic_category().message(cause == EAGAIN ? ETIMEDOUT : cause));
}

template <typename Value>
void SetOption(const Descriptor& socket, int level, int option, const Value& value) {
  if (setsockopt(socket.Number(), level, option, &value, sizeof(value)) != 0) FailWith(errno);
}

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Addresses Resolve(const std::string& host, int port) {
  const addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int result = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
  if (result != 0) throw Error(gai_strerror(result));
  return {found, &freeaddrinfo};
}

// Not open if the machine lacks that kind of address.
Descriptor Bind(const addrinfo& address) {
  Descriptor socket(::socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket.IsOpen()) return socket;
  SetOption(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (address.ai_family == AF_INET6) SetOption(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(socket.Number(), address.ai_addr, address.ai_addrlen) != 0 ||
      listen(socket.Number(), SOMAXCONN) != 0) {
    FailWith(errno);
  }
  return socket;
}

Descriptor Listen(const std::string& host, int port) {
  Descriptor socket = Bind(*Resolve(host.empty() ? "::" : host, port));
  if (!socket.IsOpen() && host.empty()) socket = Bind(*Resolve("0.0.0.0", port));
  if (!socket.IsOpen()) FailWith(errno);
  return socket;
}

// The address and the port of one end, as text. Empty if it has none.
std::pair<std::string, std::string> NameOf(const Descriptor& socket, decltype(getsockname) end) {
  sockaddr_storage storage = {};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  char host[NI_MAXHOST];
  char port[NI_MAXSERV];
  if (end(socket.Number(), address, &size) != 0 ||
      getnameinfo(address, size, host, sizeof(host), port, sizeof(port),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return {};
  }
  return {host, port};
}

}  // namespace

Descriptor::~Descriptor() {
  if (IsOpen()) close(number_);
}

Socket Socket::Connect(const std::string& host, int port) {
  const Addresses addresses = Resolve(host, port);
  int cause = 0;
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    Socket socket(::socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (socket.IsOpen()) SetOption(socket, SOL_SOCKET, SO_SNDTIMEO, kConnectTimeout);
    if (!socket.IsOpen() || connect(socket.Number(), address->ai_addr, address->ai_addrlen) != 0) {
      cause = errno == EINPROGRESS ? ETIMEDOUT : errno;
    } else if (NameOf(socket, getsockname) == NameOf(socket, getpeername)) {
      cause = ECONNREFUSED;  // TCP lets a socket that happens to get the wanted port meet itself.
    } else {
      SetOption(socket, SOL_SOCKET, SO_SNDTIMEO, timeval{});
      SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
      return socket;
    }
  }
  FailWith(cause);
}

void Socket::Send(const void* data, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t sent =
        send(Number(), static_cast<const char*>(data) + done, bytes - done, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) FailWith(errno);
    if (sent > 0) done += sent;
  }
}

void Socket::Receive(void* data, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    done += ReceiveSome(static_cast<char*>(data) + done, bytes - done);
  }
}

size_t Socket::ReceiveSome(void* data, size_t most_bytes) const {
  const ssize_t received = recv(Number(), data, most_bytes, 0);
  if (received == 0) throw Error("the connection was closed");
  if (received < 0 && errno != EINTR) FailWith(errno);
  return received < 0 ? 0 : received;
}

void Socket::Send(const google::protobuf::MessageLite& message) const {
  const auto size = static_cast<uint32_t>(message.ByteSizeLong());
  std::string frame(reinterpret_cast<const char*>(&size), sizeof(size));
  message.AppendToString(&frame);
  Send(frame.data(), frame.size());
}

void Socket::Receive(google::protobuf::MessageLite& message) const {
  uint32_t size = 0;
  Receive(&size, sizeof(size));
  std::string body(size, '\0');
  Receive(body.data(), size);
  if (!message.ParseFromString(body)) throw Error("a message was damaged");
}

void Socket::SetTimeout(std::chrono::seconds timeout) const {
  SetOption(*this, SOL_SOCKET, SO_RCVTIMEO, timeval{.tv_sec = timeout.count()});
}

void Socket::KeepAlive() const {
  SetOption(*this, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(*this, IPPROTO_TCP, TCP_KEEPIDLE, 2);
  SetOption(*this, IPPROTO_TCP, TCP_KEEPINTVL, 1);
  SetOption(*this, IPPROTO_TCP, TCP_USER_TIMEOUT, 10'000);
}

std::string Socket::PeerAddress() const { return NameOf(*this, getpeername).first; }

Listener::Listener(const std::string& host, int port) : Descriptor(Listen(host, port)) {}

int Listener::Port() const { return std::stoi(NameOf(*this, getsockname).second); }

Socket Listener::Accept() const {
  Socket socket(accept4(Number(), nullptr, nullptr, SOCK_CLOEXEC));
  if (socket.IsOpen()) SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

std::vector<int> WaitForInput(std::span<const int> descriptors, std::chrono::milliseconds timeout) {
  std::vector<pollfd> watched;
  for (const int descriptor : descriptors) watched.push_back({descriptor, POLLIN});
  if (poll(watched.data(), watched.size(), static_cast<int>(timeout.count())) < 0 &&
      errno != EINTR) {
    FailWith(errno);
  }
  std::vector<int> ready;
  for (int i = 0; i < std::ssize(watched); ++i) {
    if (watched[i].revents != 0) ready.push_back(i);
  }
  return ready;
}

}  // namespace outrider
