// Part of http_server.cc, which alone may include it.
#pragma once

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/asio/experimental/awaitable_operators.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <condition_variable>
#include <limits>
#include <mutex>

#include "server/api/http/http_server.h"
#include "server/api/http/reply.h"
#include "server/api/http/transport.h"

namespace outrider::http_detail {

// Counts things under way, on any thread.
class Census {
 public:
  class Member {
   public:
    explicit Member(Census& census) : census_(census), place_(census.Add(1)) {}
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;
    ~Member() { census_.Add(-1); }

    // How many there were when it joined, itself included.
    int Place() const { return place_; }

   private:
    Census& census_;
    int place_;
  };

  void WaitForNone(std::chrono::milliseconds limit) {
    std::unique_lock lock(mutex_);
    emptied_.wait_for(lock, limit, [&] { return count_ == 0; });
  }

 private:
  int Add(int change) {
    const std::lock_guard lock(mutex_);
    count_ += change;
    if (count_ == 0) emptied_.notify_all();
    return count_;
  }

  std::mutex mutex_;
  std::condition_variable emptied_;
  int count_ = 0;
};

// What all connections use. It all outlives them.
struct Shared {
  const HttpOptions& options;
  HttpHandler& handler;
  Workers& workers;
  Census& connections;
  Census& responses;
  // Null for plain HTTP.
  ssl::context* tls;
};

// Serves one client's requests in turn, on the socket's strand.
class Connection {
 public:
  Connection(tcp::socket socket, const Shared& shared)
      : shared_(shared),
        member_(shared.connections),
        surplus_(member_.Place() > shared.options.connection_limit),
        timeout_(surplus_ ? std::min(kBriefly, shared.options.timeout) : shared.options.timeout),
        stream_(std::move(socket)),
        transport_(stream_, shared.tls),
        read_ahead_(shared.options.body_memory) {}

  awaitable<void> Run() {
    if (transport_.IsSecure()) {
      stream_.expires_after(timeout_);
      const error_code error = co_await InTime(transport_.Handshake());
      if (error) co_return spdlog::debug("A TLS handshake failed: {}", error.message());
    }
    for (bool keep_alive = true; keep_alive && stream_.socket().is_open();) {
      keep_alive = co_await Exchange();
    }
    if (transport_.IsSecure()) {
      stream_.expires_after(kBriefly);
      co_await transport_.NotifyClose();
    }
    co_await Linger();
  }

 private:
  using Parser = http::request_parser<http::string_body>;

  static constexpr uint32_t kHeaderLimit = 64 << 10;
  static constexpr size_t kReadBytes = 16 << 10;
  // The most that a client may send ahead while it waits for a response, beyond a whole request.
  static constexpr size_t kReadAhead = kHeaderLimit;
  // What a header's field takes beyond its text, in the parser and in the request.
  static constexpr size_t kFieldBytes = 192;
  static constexpr std::chrono::milliseconds kBriefly = std::chrono::seconds(2);

  // Returns whether another request may follow.
  awaitable<bool> Exchange() {
    Parser parser;
    parser.header_limit(kHeaderLimit);
    parser.body_limit(shared_.options.body_limit);
    error_code error = co_await InTime(ReadHeader(parser));
    HttpRequest request = Describe(parser.get());
    std::optional<HttpRefusal> refusal;
    if (!error) refusal = shared_.handler.Screen(request);
    if (!error && !refusal && !parser.is_done()) {
      request.claim = std::make_shared<MemoryClaim>(shared_.options.body_memory);
      error = co_await InTime(ReadBody(parser, *request.claim));
    }
    if (buffer_.capacity() > kReadAhead) buffer_.shrink_to_fit();
    read_ahead_.Set(buffer_.size() > kReadAhead ? buffer_.size() : 0);
    if (error) refusal = Explain(error, parser.got_some());

    const bool http11 = parser.get().version() >= 11;
    const Framing framing{
        .keep_alive = !error && !refusal && !surplus_ && http11 && parser.keep_alive(),
        .chunked = http11,
        .head_only = request.method == "HEAD"};
    const auto reply =
        std::make_shared<Reply>(stream_.get_executor(), shared_.workers, framing, shared_.options);
    request.body = std::move(parser.release().body());
    if (refusal) {
      shared_.handler.Refuse(std::exchange(request, {}), *refusal, *reply);
      co_await WriteAll(*reply);
    } else if (!error) {
      co_await Answer(std::move(request), reply);
    }
    co_return framing.keep_alive;
  }

  awaitable<error_code> ReadHeader(Parser& parser) {
    co_return std::get<0>(co_await http::async_read_header(transport_, buffer_, parser, kNoThrow));
  }

  awaitable<error_code> ReadBody(Parser& parser, MemoryClaim& claim) {
    size_t header_bytes = 0;
    for (const auto& field : parser.get()) {
      header_bytes += kFieldBytes + 2 * (field.name_string().size() + field.value().size());
    }
    // A body in chunks has no length beforehand.
    const auto has_room = [&] {
      return claim.TrySet(header_bytes +
                          parser.content_length().value_or(parser.get().body().size()));
    };
    if (!has_room()) co_return asio::error::no_memory;
    if (beast::iequals(parser.get()[http::field::expect], "100-continue")) {
      co_await Write("HTTP/1.1 100 Continue\r\n\r\n");
    }
    // Beast reads no more at once than the buffer has room for.
    buffer_.reserve(kReadBytes);
    // It holds a chunk's extensions and the trailer whole, and limits neither.
    buffer_.max_size(std::max(buffer_.capacity(), size_t{kHeaderLimit}));
    error_code error;
    while (!error && !parser.is_done()) {
      error = std::get<0>(co_await http::async_read_some(transport_, buffer_, parser, kNoThrow));
      if (!error && !has_room()) error = asio::error::no_memory;
    }
    buffer_.max_size(std::numeric_limits<ptrdiff_t>::max());
    co_return error;
  }

  // Unlike the stream's own timeout, this leaves the socket open for an answer.
  awaitable<error_code> InTime(awaitable<error_code> read) {
    using asio::experimental::awaitable_operators::operator||;
    const auto result = co_await (std::move(read) || StopReadingLater());
    co_return timed_out_ ? error_code(beast::error::timeout) : std::get<0>(result);
  }

  awaitable<void> StopReadingLater() {
    asio::steady_timer timer(stream_.get_executor(), timeout_);
    auto [error] = co_await timer.async_wait(kNoThrow);
    if (error) co_return;
    timed_out_ = true;
    std::ignore = stream_.socket().shutdown(tcp::socket::shutdown_receive, error);
  }

  HttpRequest Describe(const http::request_header<>& header) const {
    HttpRequest request = {.method = header.method_string(),
                           .path = header.target().substr(0, header.target().find('?')),
                           .surplus = surplus_};
    const std::string& root = shared_.options.root_path;
    if (request.path == root || request.path.starts_with(root + '/')) {
      request.path.erase(0, root.size());
    }
    for (const auto& field : header) {
      request.headers.emplace(boost::to_lower_copy(std::string(field.name_string())),
                              std::string(field.value()));
    }
    return request;
  }

  // Nothing if there is nobody to tell.
  std::optional<HttpRefusal> Explain(error_code error, bool got_some) const {
    if (error == beast::error::timeout) {
      if (surplus_) return HttpRefusal{503, "the server has too many connections"};
      if (!got_some) return std::nullopt;
      return HttpRefusal{408, fmt::format("the request did not arrive within {:g} s",
                                          std::chrono::duration<double>(timeout_).count())};
    }
    if (error == asio::error::no_memory) {
      return HttpRefusal{503, "the server's memory for bodies is full: try again soon"};
    }
    if (error == http::error::body_limit) {
      return HttpRefusal{413, fmt::format("the body is over {} bytes", shared_.options.body_limit)};
    }
    if (error == http::error::header_limit || error == http::error::buffer_overflow) {
      return HttpRefusal{431, fmt::format("a header or trailer is over {} bytes", kHeaderLimit)};
    }
    const bool malformed = error.category() == make_error_code(http::error::bad_method).category();
    if (!malformed || error == http::error::end_of_stream) return std::nullopt;
    return HttpRefusal{400, "the request is not valid HTTP: " + error.message()};
  }

  awaitable<void> Answer(HttpRequest request, std::shared_ptr<Reply> reply) {
    using asio::experimental::awaitable_operators::operator||;
    const Census::Member under_way(shared_.responses);
    // The reply may outlive this connection.
    reply->OnAbandon([this] { stream_.close(); });
    const std::unique_ptr<Reply, void (*)(Reply*)> detach(
        reply.get(), [](Reply* attached) { attached->OnAbandon(nullptr); });
    shared_.handler.Handle(std::move(request), reply);
    co_await (WriteAll(*reply) || WatchForLeaving(*reply));
  }

  awaitable<void> WriteAll(Reply& reply) {
    for (;;) {
      const std::string bytes = co_await reply.NextBytes();
      if (bytes.empty()) co_return;
      const bool written = co_await Write(bytes);
      if (!written) co_return reply.Abandon();
    }
  }

  // Only a read shows that a client has gone while nothing is sent to it. What the read brings
  // belongs to the next request.
  awaitable<void> WatchForLeaving(Reply& reply) {
    while (buffer_.size() <= shared_.options.body_limit + kReadAhead) {
      const auto [error, bytes] =
          co_await transport_.async_read_some(buffer_.prepare(kReadBytes), kNoThrow);
      buffer_.commit(bytes);
      if (error == asio::error::operation_aborted) co_return;
      if (error || (buffer_.size() > kReadAhead && !read_ahead_.TrySet(buffer_.size()))) break;
    }
    reply.Abandon();
  }

  awaitable<bool> Write(std::string_view bytes) {
    stream_.expires_after(timeout_);
    const auto result = co_await asio::async_write(transport_, asio::buffer(bytes), kNoThrow);
    co_return !std::get<0>(result);
  }

  // Closing with unread input resets the connection, which can destroy the last response. Many
  // clients read none until they have sent all, so it goes on while a body keeps coming.
  awaitable<void> Linger() {
    error_code error;
    std::ignore = stream_.socket().shutdown(tcp::socket::shutdown_send, error);
    buffer_.clear();
    const auto deadline = std::chrono::steady_clock::now() + std::max(timeout_, kBriefly);
    for (size_t total = 0, bytes = 0; !error; total += bytes) {
      const auto soon = std::chrono::steady_clock::now() + kBriefly;
      if (total <= shared_.options.body_limit) stream_.expires_at(std::min(soon, deadline));
      std::tie(error, bytes) =
          co_await stream_.async_read_some(buffer_.prepare(kReadBytes), kNoThrow);
    }
  }

  const Shared shared_;
  const Census::Member member_;
  const bool surplus_;
  const std::chrono::milliseconds timeout_;
  beast::tcp_stream stream_;
  Transport transport_;
  beast::flat_buffer buffer_;
  MemoryClaim read_ahead_;
  bool timed_out_ = false;
};

}  // namespace outrider::http_detail
