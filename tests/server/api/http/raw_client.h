#pragma once

#include <arpa/inet.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <boost/test/unit_test.hpp>
#include <string>
#include <string_view>

namespace outrider::test {

inline std::string Post(std::string_view path, std::string_view body) {
  return fmt::format("POST {} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{}", path, body.size(), body);
}

// A loopback connection that sends and receives bytes exactly as they are.
class RawClient {
 public:
  explicit RawClient(int port) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    // So that a fault fails the test instead of hanging it.
    const timeval patience{.tv_sec = 60};
    setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    const sockaddr_in address{
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    connected_ =
        connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0;
  }
  RawClient(const RawClient&) = delete;
  RawClient& operator=(const RawClient&) = delete;
  ~RawClient() { close(socket_); }

  bool Connected() const { return connected_; }

  void Send(std::string_view bytes) const {
    BOOST_REQUIRE(send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes));
  }

  void EndSending() const { shutdown(socket_, SHUT_WR); }

  // What has come since the last read, up to the end of `marker`.
  std::string ReadThrough(std::string_view marker) {
    while (unread_.find(marker) == std::string::npos) {
      BOOST_TEST_REQUIRE(Receive(), "no '" << marker << "' in: " << unread_);
    }
    const std::string bytes = unread_.substr(0, unread_.find(marker) + marker.size());
    unread_.erase(0, bytes.size());
    return bytes;
  }

  // The rest, once the server has closed the connection.
  std::string ReadToEnd() {
    while (Receive()) {
    }
    return std::move(unread_);
  }

 private:
  bool Receive() {
    std::array<char, 4096> bytes;
    const ssize_t count = recv(socket_, bytes.data(), bytes.size(), 0);
    BOOST_TEST_REQUIRE(count >= 0, "the server fell silent after: " << unread_);
    unread_.append(bytes.data(), count);
    return count > 0;
  }

  int socket_;
  bool connected_ = false;
  std::string unread_;
};

}  // namespace outrider::test
