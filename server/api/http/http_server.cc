// The only translation unit that includes Asio and Beast, which are slow to compile.
#include "server/api/http/http_server.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/strand.hpp>
#include <csignal>
#include <thread>
#include <utility>
#include <vector>

#include "outrider/error.h"
#include "server/api/http/connection.h"
#include "server/api/http/tls_context.h"

namespace outrider {
namespace {

namespace asio = boost::asio;
using asio::awaitable;
using asio::ip::tcp;
using boost::system::error_code;
using http_detail::kNoThrow;

constexpr auto kAcceptPause = std::chrono::milliseconds(100);

// For connections, and for each size of offloaded work.
unsigned ThreadCount() { return std::clamp(std::thread::hardware_concurrency() / 4, 2U, 8U); }

// One connection's fault must not end the server.
void LogFault(const std::exception_ptr& fault) {
  try {
    if (fault) std::rethrow_exception(fault);
  } catch (const std::exception& error) {
    spdlog::error("Dropped a connection: {}", error.what());
  }
}

}  // namespace

class HttpServer::Impl {
 public:
  explicit Impl(HttpOptions options)
      : options_(std::move(options)), tls_(http_detail::MakeTlsContext(options_.tls)) {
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

  ~Impl() { JoinThreads(); }

  const tcp::endpoint& Endpoint() const { return endpoint_; }
  bool IsSecure() const { return tls_.has_value(); }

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
    for (unsigned i = 0; i < ThreadCount(); ++i) threads_.emplace_back([this] { RunThread(); });
  }

  void Post(std::function<void()> task) { asio::post(strand_, std::move(task)); }

  void Stop(std::chrono::milliseconds grace) {
    Post([this] { acceptor_.close(); });
    responses_.WaitForNone(grace);
    JoinThreads();
  }

 private:
  void JoinThreads() {
    context_.stop();
    threads_.clear();
    workers_.Stop();
  }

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
    http_detail::Connection connection(
        std::move(socket),
        {options_, handler, workers_, connections_, responses_, tls_ ? &*tls_ : nullptr});
    co_await connection.Run();
  }

  // Connections die with the context, and use what is declared before it.
  const HttpOptions options_;
  std::optional<asio::ssl::context> tls_;
  http_detail::Census connections_;
  http_detail::Census responses_;
  asio::io_context context_;
  // Work that never ran holds replies, and so must go before the context.
  http_detail::Workers workers_{ThreadCount()};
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
  return fmt::format("{}://{}:{}", impl_->IsSecure() ? "https" : "http", host, Port());
}

int HttpServer::Port() const { return impl_->Endpoint().port(); }
void HttpServer::OnStopSignal(std::function<void()> action) {
  impl_->OnStopSignal(std::move(action));
}
void HttpServer::Start(HttpHandler& handler) { impl_->Start(handler); }
void HttpServer::Post(std::function<void()> task) { impl_->Post(std::move(task)); }
void HttpServer::Stop(std::chrono::milliseconds grace) { impl_->Stop(grace); }

}  // namespace outrider
