// Part of http_server.cc, which alone may include it.
#pragma once

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <optional>

#include "server/api/http/reply.h"

namespace outrider::http_detail {

namespace beast = boost::beast;
namespace ssl = asio::ssl;
using asio::ip::tcp;
using boost::system::error_code;

// Asio's stream concepts fix these names.
// NOLINTBEGIN(readability-identifier-naming)

// A stream whose expiry holds only for writes. A read may wait for as long as an answer takes.
struct UntimedReads {
  using executor_type = beast::tcp_stream::executor_type;
  using lowest_layer_type = beast::tcp_stream::socket_type;

  executor_type get_executor() { return stream.get_executor(); }
  lowest_layer_type& lowest_layer() { return stream.socket(); }

  template <typename Buffers, typename Handler>
  void async_read_some(const Buffers& buffers, Handler&& handler) {
    stream.socket().async_read_some(buffers, std::forward<Handler>(handler));
  }
  template <typename Buffers, typename Handler>
  void async_write_some(const Buffers& buffers, Handler&& handler) {
    stream.async_write_some(buffers, std::forward<Handler>(handler));
  }

  beast::tcp_stream& stream;
};

// Such a stream, through TLS if there is a context for it. The stream must outlive it.
class Transport {
 public:
  using executor_type = UntimedReads::executor_type;

  Transport(beast::tcp_stream& stream, ssl::context* tls) : wire_{stream} {
    if (tls != nullptr) tls_.emplace(wire_, *tls);
  }

  executor_type get_executor() { return wire_.get_executor(); }

  template <typename Buffers, typename Token>
  auto async_read_some(const Buffers& buffers, Token&& token) {
    return asio::async_initiate<Token, void(error_code, size_t)>(
        [this, buffers](auto handler) {
          if (tls_) return tls_->async_read_some(buffers, std::move(handler));
          wire_.async_read_some(buffers, std::move(handler));
        },
        token);
  }
  template <typename Buffers, typename Handler>
  void async_write_some(const Buffers& buffers, Handler&& handler) {
    if (tls_) return tls_->async_write_some(buffers, std::forward<Handler>(handler));
    wire_.async_write_some(buffers, std::forward<Handler>(handler));
  }
  // NOLINTEND(readability-identifier-naming)

  bool IsSecure() const { return tls_.has_value(); }

  // These two are only for a secure one.
  awaitable<error_code> Handshake() {
    co_return std::get<0>(co_await tls_->async_handshake(ssl::stream_base::server, kNoThrow));
  }
  // Tells the client that nothing was cut off, and does not wait for it to say the same.
  awaitable<void> NotifyClose() {
    SSL_set_shutdown(tls_->native_handle(), SSL_RECEIVED_SHUTDOWN);
    co_await tls_->async_shutdown(kNoThrow);
  }

 private:
  UntimedReads wire_;
  std::optional<ssl::stream<UntimedReads>> tls_;
};

}  // namespace outrider::http_detail
