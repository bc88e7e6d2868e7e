// Part of http_server.cc, which alone may include it.
#pragma once

#include <fmt/core.h>

#include <atomic>
#include <boost/asio/as_tuple.hpp>
#include <boost/asio/awaitable.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/http/status.hpp>
#include <utility>

#include "server/api/http/handler.h"
#include "server/api/http/percent_escape.h"

namespace outrider::http_detail {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::awaitable;

inline constexpr auto kNoThrow = asio::as_tuple(asio::use_awaitable);

// What the request allows its response to look like.
struct Framing {
  bool keep_alive = false;
  bool chunked = false;
  bool head_only = false;
};

// Queues a response's bytes for the connection to write, so that no sender waits for the client.
class Reply final : public HttpReply, public std::enable_shared_from_this<Reply> {
 public:
  Reply(const asio::any_io_executor& strand, asio::thread_pool& workers, Framing framing,
        size_t backlog_limit)
      : strand_(strand),
        workers_(workers),
        wake_(strand, asio::steady_timer::time_point::max()),
        framing_(framing),
        backlog_limit_(backlog_limit) {}

  void AddHeader(std::string_view name, std::string_view value) override {
    headers_ += fmt::format("{}: {}\r\n", name, PercentEscape(value));
  }

  void Send(int status, std::string_view body, std::string_view content_type) override {
    AddHeader("Content-Type", content_type);
    AddHeader("Content-Length", std::to_string(body.size()));
    QueueHeader(status);
    if (!framing_.head_only) Queue(body);
    Complete();
  }

  void BeginEvents() override {
    AddHeader("Content-Type", "text/event-stream; charset=utf-8");
    AddHeader("Cache-Control", "no-cache");
    if (framing_.chunked) AddHeader("Transfer-Encoding", "chunked");
    QueueHeader(200);
  }

  void SendEvent(std::string_view data) override {
    if (writing_ && queued_.size() > backlog_limit_) return Abandon();
    const std::string event = fmt::format("data: {}\n\n", data);
    Queue(framing_.chunked ? fmt::format("{:x}\r\n{}\r\n", event.size(), event) : event);
  }

  void EndEvents() override {
    if (framing_.chunked) Queue("0\r\n\r\n");
    Complete();
  }

  void AllowBacklog(size_t bytes) override { backlog_limit_ += bytes; }

  void OnLeave(std::function<void()> action) override {
    if (abandoned_) return Post(std::move(action));
    on_leave_ = std::move(action);
  }

  void Post(std::function<void()> task) override { asio::post(strand_, std::move(task)); }

  void Offload(std::function<void()> work) override {
    asio::post(workers_, [self = shared_from_this(), work = std::move(work)] {
      if (!self->abandoned_) work();
    });
  }

  // All that was queued since the last call. Empty once the response, or the client, has ended.
  awaitable<std::string> NextBytes() {
    writing_ = false;
    while (queued_.empty() && !ended_) co_await wake_.async_wait(kNoThrow);
    writing_ = true;
    co_return std::exchange(queued_, {});
  }

  // `close` ends the connection if the reply is abandoned. Null takes that back.
  void OnAbandon(std::function<void()> close) { close_ = std::move(close); }

  void Abandon() {
    abandoned_ = true;
    if (on_leave_) Post(std::move(on_leave_));
    queued_ = {};
    Complete();
    if (close_) close_();
  }

 private:
  void QueueHeader(int status) {
    if (!framing_.keep_alive) AddHeader("Connection", "close");
    const std::string reason = http::obsolete_reason(http::int_to_status(status));
    Queue(fmt::format("HTTP/1.1 {} {}\r\n{}\r\n", status, reason, headers_));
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
  asio::thread_pool& workers_;
  // Never expires: cancelling it is the signal.
  asio::steady_timer wake_;
  const Framing framing_;
  size_t backlog_limit_;
  std::string headers_;
  std::string queued_;
  bool writing_ = false;
  bool ended_ = false;
  std::atomic<bool> abandoned_ = false;
  std::function<void()> on_leave_;
  std::function<void()> close_;
};

}  // namespace outrider::http_detail
