// The only file that includes Asio and Beast, which are slow to compile.
#include "server/http/http_server.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/asio/as_tuple.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/experimental/awaitable_operators.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "outrider/error.h"

namespace outrider {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
using asio::awaitable;
using asio::ip::tcp;
using boost::system::error_code;
using Parser = http::request_parser<http::string_body>;

constexpr auto kNoThrow = asio::as_tuple(asio::use_awaitable);
constexpr uint32_t kHeaderLimit = 64 << 10;
constexpr size_t kReadBytes = 16 << 10;
constexpr auto kLinger = std::chrono::seconds(2);
constexpr auto kStopGrace = std::chrono::seconds(2);
constexpr auto kAcceptPause = std::chrono::milliseconds(100);

// One connection's fault must not end the server.
void LogFault(const std::exception_ptr& fault) {
  try {
    if (fault) std::rethrow_exception(fault);
  } catch (const std::exception& error) {
    spdlog::error("Dropped a connection: {}", error.what());
  }
}

// What the request allows its response to look like.
struct Framing {
  bool keep_alive = false;
  bool chunked = false;
  bool head_only = false;
};

// Queues a response's bytes for the connection to write, so that no sender waits for the client.
class Reply final : public HttpReply {
 public:
  Reply(const asio::any_io_executor& strand, Framing framing)
      : strand_(strand), wake_(strand, asio::steady_timer::time_point::max()), framing_(framing) {}

  void Send(int status, std::string_view json) override {
    QueueHeader(status, fmt::format("Content-Type: application/json\r\nContent-Length: {}\r\n",
                                    json.size()));
    if (!framing_.head_only) Queue(json);
    Complete();
  }

  void BeginEvents() override {
    QueueHeader(200, fmt::format("Content-Type: text/event-stream; charset=utf-8\r\n"
                                 "Cache-Control: no-cache\r\n{}",
                                 framing_.chunked ? "Transfer-Encoding: chunked\r\n" : ""));
  }

  void SendEvent(std::string_view data) override {
    const std::string event = fmt::format("data: {}\n\n", data);
    Queue(framing_.chunked ? fmt::format("{:x}\r\n{}\r\n", event.size(), event) : event);
  }

  void EndEvents() override {
    if (framing_.chunked) Queue("0\r\n\r\n");
    Complete();
  }

  void OnLeave(std::function<void()> action) override { on_leave_ = std::move(action); }
  void Post(std::function<void()> task) override { asio::post(strand_, std::move(task)); }

  // All that was queued since the last call. Empty once the response, or the client, has ended.
  awaitable<std::string> NextBytes() {
    while (queued_.empty() && !ended_) co_await wake_.async_wait(kNoThrow);
    co_return std::exchange(queued_, {});
  }

  void Abandon() {
    const std::function<void()> on_leave = std::exchange(on_leave_, nullptr);
    queued_.clear();
    Complete();
    if (on_leave) on_leave();
  }

 private:
  void QueueHeader(int status, std::string_view fields) {
    const std::string reason = http::obsolete_reason(http::int_to_status(status));
    Queue(fmt::format("HTTP/1.1 {} {}\r\n{}{}\r\n", status, reason, fields,
                      framing_.keep_alive ? "" : "Connection: close\r\n"));
  }

  void Queue(std::string_view bytes) {
    if (ended_) return;
    queued_ += bytes;
    wake_.cancel();
  }

  void Complete() {
    ended_ = true;
    on_leave_ = nullptr;
    wake_.cancel();
  }

  const asio::any_io_executor strand_;
  // Never expires: cancelling it is the signal.
  asio::steady_timer wake_;
  const Framing framing_;
  std::string queued_;
  bool ended_ = false;
  std::function<void()> on_leave_;
};

// Counts the responses under way, so that a stop can wait for them.
class ResponseCount {
 public:
  class Scope {
   public:
    explicit Scope(ResponseCount& count) : count_(count) { count_.Add(1); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { count_.Add(-1); }

   private:
    ResponseCount& count_;
  };

  void WaitForNone(std::chrono::seconds limit) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, limit, [&] { return count_ == 0; });
  }

 private:
  void Add(int change) {
    const std::lock_guard lock(mutex_);
    count_ += change;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  int count_ = 0;
};

// Serves one client's requests in turn, on the socket's strand.
class Connection {
 public:
  Connection(tcp::socket socket, const HttpOptions& options, HttpHandler& handler,
             ResponseCount& responses)
      : stream_(std::move(socket)), options_(options), handler_(handler), responses_(responses) {}

  awaitable<void> Run() {
    for (bool keep_alive = true; keep_alive && stream_.socket().is_open();) {
      Parser parser;
      const error_code error = co_await Read(parser);
      if (error) {
        co_await Refuse(error);
        break;
      }
      keep_alive = co_await Answer(parser.release());
    }
    co_await Linger();
  }

 private:
  awaitable<error_code> Read(Parser& parser) {
    parser.header_limit(kHeaderLimit);
    parser.body_limit(options_.body_limit);
    stream_.expires_after(options_.timeout);
    auto result = co_await http::async_read_header(stream_, buffer_, parser, kNoThrow);
    if (std::get<0>(result) || parser.is_done()) co_return std::get<0>(result);
    if (beast::iequals(parser.get()[http::field::expect], "100-continue")) {
      co_await Write("HTTP/1.1 100 Continue\r\n\r\n");
    }
    stream_.expires_after(options_.timeout);
    result = co_await http::async_read(stream_, buffer_, parser, kNoThrow);
    co_return std::get<0>(result);
  }

  awaitable<void> Refuse(error_code error) {
    const bool malformed = error.category() == make_error_code(http::error::bad_method).category();
    if (!malformed || error == http::error::end_of_stream) co_return;
    Reply reply(stream_.get_executor(), Framing());
    if (error == http::error::body_limit) {
      handler_.Refuse(413, fmt::format("the body is over {} bytes", options_.body_limit), reply);
    } else {
      handler_.Refuse(400, "the request is not valid HTTP: " + error.message(), reply);
    }
    co_await WriteAll(reply);
  }

  // Returns whether another request may follow.
  awaitable<bool> Answer(http::request<http::string_body> message) {
    using asio::experimental::awaitable_operators::operator||;
    const ResponseCount::Scope under_way(responses_);
    const bool http11 = message.version() >= 11;
    const Framing framing{.keep_alive = http11 && message.keep_alive(),
                          .chunked = http11,
                          .head_only = message.method() == http::verb::head};
    const auto reply = std::make_shared<Reply>(stream_.get_executor(), framing);
    handler_.Handle({.method = message.method_string(),
                     .path = message.target().substr(0, message.target().find('?')),
                     .body = std::move(message.body())},
                    reply);
    co_await (WriteAll(*reply) || WatchForLeaving(*reply));
    co_return framing.keep_alive;
  }

  awaitable<void> WriteAll(Reply& reply) {
    for (;;) {
      const std::string bytes = co_await reply.NextBytes();
      if (bytes.empty()) co_return;
      const bool written = co_await Write(bytes);
      if (!written) co_return Drop(reply);
    }
  }

  // Only a read shows that a client has gone while nothing is sent to it. What the read brings
  // belongs to the next request.
  awaitable<void> WatchForLeaving(Reply& reply) {
    while (buffer_.size() <= options_.body_limit) {
      const auto [error, bytes] =
          co_await stream_.socket().async_read_some(buffer_.prepare(kReadBytes), kNoThrow);
      buffer_.commit(bytes);
      if (error == asio::error::operation_aborted) co_return;
      if (error) break;
    }
    Drop(reply);
  }

  awaitable<bool> Write(std::string_view bytes) {
    stream_.expires_after(options_.timeout);
    const auto result = co_await asio::async_write(stream_, asio::buffer(bytes), kNoThrow);
    co_return !std::get<0>(result);
  }

  void Drop(Reply& reply) {
    stream_.close();
    reply.Abandon();
  }

  // Closing with unread input resets the connection, which can destroy the last response.
  awaitable<void> Linger() {
    error_code error;
    std::ignore = stream_.socket().shutdown(tcp::socket::shutdown_send, error);
    stream_.expires_after(kLinger);
    while (!error) {
      error = std::get<0>(co_await stream_.async_read_some(buffer_.prepare(kReadBytes), kNoThrow));
    }
  }

  beast::tcp_stream stream_;
  beast::flat_buffer buffer_;
  const HttpOptions& options_;
  HttpHandler& handler_;
  ResponseCount& responses_;
};

}  // namespace

class HttpServer::Impl {
 public:
  explicit Impl(HttpOptions options) : options_(std::move(options)) {
    if (options_.port < 0 || options_.port > 65535) FailToListen("a port is from 0 to 65535");
    try {
      const tcp::endpoint wanted = Resolve();
      acceptor_.open(wanted.protocol());
      acceptor_.set_option(tcp::acceptor::reuse_address(true));
      acceptor_.bind(wanted);
      endpoint_ = acceptor_.local_endpoint();
    } catch (const boost::system::system_error& error) {
      FailToListen(error.code().message());
    }
  }

  ~Impl() { context_.stop(); }

  const tcp::endpoint& Endpoint() const { return endpoint_; }

  void OnStopSignal(std::function<void()> action) {
    signals_.add(SIGINT);
    signals_.add(SIGTERM);
    signals_.async_wait([this, action = std::move(action)](error_code error, int) {
      if (error) return;
      signals_.clear();
      action();
    });
  }

  void Start(HttpHandler& handler) {
    error_code error;
    std::ignore = acceptor_.listen(tcp::acceptor::max_listen_connections, error);
    if (error) FailToListen(error.message());
    asio::co_spawn(strand_, Accept(handler), LogFault);
    // Two at least, so that tokenizing one long prompt does not pause every stream.
    const unsigned count = std::clamp(std::thread::hardware_concurrency() / 4, 2U, 8U);
    for (unsigned i = 0; i < count; ++i) threads_.emplace_back([this] { RunThread(); });
  }

  void Post(std::function<void()> task) { asio::post(strand_, std::move(task)); }

  void Stop() {
    Post([this] { acceptor_.close(); });
    responses_.WaitForNone(kStopGrace);
    context_.stop();
    threads_.clear();
  }

 private:
  [[noreturn]] void FailToListen(std::string_view cause) const {
    throw Error(
        fmt::format("cannot listen on {}, port {}: {}", options_.host, options_.port, cause));
  }

  // Prefers IPv4, which clients reach whichever way they resolve a name such as localhost.
  tcp::endpoint Resolve() {
    const auto results = tcp::resolver(context_).resolve(
        options_.host, std::to_string(options_.port), tcp::resolver::numeric_service);
    for (const auto& result : results) {
      if (result.endpoint().address().is_v4()) return result.endpoint();
    }
    return results.begin()->endpoint();
  }

  void RunThread() {
    while (!context_.stopped()) {
      try {
        context_.run();
      } catch (const std::exception&) {
        LogFault(std::current_exception());
      }
    }
  }

  awaitable<void> Accept(HttpHandler& handler) {
    while (acceptor_.is_open()) {
      const asio::any_io_executor strand = asio::make_strand(context_);
      auto [error, socket] = co_await acceptor_.async_accept(strand, kNoThrow);
      if (!error) {
        std::ignore = socket.set_option(tcp::no_delay(true), error);
        asio::co_spawn(strand, Serve(std::move(socket), handler), LogFault);
      } else if (error != asio::error::operation_aborted) {
        // Out of file descriptors, most likely: trying again at once would spin.
        spdlog::warn("Cannot accept a connection: {}", error.message());
        asio::steady_timer pause(strand_, kAcceptPause);
        co_await pause.async_wait(kNoThrow);
      }
    }
  }

  awaitable<void> Serve(tcp::socket socket, HttpHandler& handler) {
    Connection connection(std::move(socket), options_, handler, responses_);
    co_await connection.Run();
  }

  // Connections die with the context, and use what is declared before it.
  const HttpOptions options_;
  ResponseCount responses_;
  asio::io_context context_;
  const asio::any_io_executor strand_ = asio::make_strand(context_);
  tcp::acceptor acceptor_{strand_};
  tcp::endpoint endpoint_;
  asio::signal_set signals_{strand_};
  std::vector<std::jthread> threads_;
};

HttpServer::HttpServer(const HttpOptions& options) : impl_(std::make_unique<Impl>(options)) {}
HttpServer::~HttpServer() = default;

std::string HttpServer::Url() const {
  const asio::ip::address address = impl_->Endpoint().address();
  const std::string host = address.is_v6() ? "[" + address.to_string() + "]" : address.to_string();
  return fmt::format("http://{}:{}", host, Port());
}

int HttpServer::Port() const { return impl_->Endpoint().port(); }
void HttpServer::OnStopSignal(std::function<void()> action) {
  impl_->OnStopSignal(std::move(action));
}
void HttpServer::Start(HttpHandler& handler) { impl_->Start(handler); }
void HttpServer::Post(std::function<void()> task) { impl_->Post(std::move(task)); }
void HttpServer::Stop() { impl_->Stop(); }

}  // namespace outrider
