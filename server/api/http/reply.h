// Part of http_server.cc, which alone may include it.
#pragma once

#include <fmt/core.h>

#include <atomic>
#include <boost/asio/as_tuple.hpp>
#include <boost/asio/awaitable.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/http/status.hpp>
#include <utility>

#include "server/api/http/http_server.h"
#include "server/api/http/percent_escape.h"
#include "server/api/http/workers.h"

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
  Reply(const asio::any_io_executor& strand, Workers& workers, Framing framing,
        const HttpOptions& options)
      : strand_(strand),
        workers_(workers),
        wake_(strand, asio::steady_timer::time_point::max()),
        framing_(framing),
        silence_limit_(options.silence_limit),
        backlog_limit_(options.backlog_limit),
        claim_(options.reply_memory) {}

  void AddHeader(std::string_view name, std::string_view value) override {
    headers_ += fmt::format("{}: {}\r\n", name, PercentEscape(value));
  }

  void Send(int status, std::string body, std::string_view content_type) override {
    AddHeader("Content-Type", content_type);
    AddHeader("Content-Length", std::to_string(body.size()));
    QueueHeader(status);
    if (!framing_.head_only && !ended_) {
      // A large one is written after the header, which saves copying it.
      body.size() > kUncountedBytes ? body_.swap(body) : Queue(body);
    }
    Complete();
  }

  bool Reserve(size_t bytes) override {
    if (!claim_.TrySet(Counted(bytes))) return false;
    reserved_ = bytes;
    return true;
  }

  void BeginEvents() override {
    AddHeader("Content-Type", "text/event-stream; charset=utf-8");
    AddHeader("Cache-Control", "no-cache");
    // nginx would otherwise hold events back until its buffer is full.
    AddHeader("X-Accel-Buffering", "no");
    if (framing_.chunked) AddHeader("Transfer-Encoding", "chunked");
    QueueHeader(200);
  }

  void SendEvents(std::string_view text) override {
    // An empty chunk would end the response.
    if (text.empty()) return;
    const bool is_behind = writing_ > 0 && !queued_.empty();
    if (is_behind && (queued_.size() > backlog_limit_ || !claim_.TrySet(Counted(reserved_)))) {
      return Abandon();
    }
    Queue(framing_.chunked ? fmt::format("{:x}\r\n{}\r\n", text.size(), text) : text);
  }

  void EndEvents() override {
    if (framing_.chunked) Queue("0\r\n\r\n");
    Complete();
  }

  void OnSilence(std::function<void()> action) override {
    if (ended_ || silence_limit_.count() == 0) return;
    on_silence_ = std::move(action);
    wake_.cancel();
  }

  void AllowBacklog(size_t bytes) override { backlog_limit_ += bytes; }

  void OnLeave(std::function<void()> action) override {
    if (abandoned_) return Post(std::move(action));
    on_leave_ = std::move(action);
  }

  void Post(std::function<void()> task) override { asio::post(strand_, std::move(task)); }

  void Offload(size_t bytes, std::function<void()> work) override {
    workers_.Post(bytes, [self = shared_from_this(), work = std::move(work)] {
      if (!self->abandoned_) work();
    });
  }

  // All that was queued since the last call. Empty once the response, or the client, has ended.
  awaitable<std::string> NextBytes() {
    writing_ = 0;
    claim_.Set(Counted(reserved_));
    while (queued_.empty() && !ended_) {
      if (on_silence_) wake_.expires_after(silence_limit_);
      const auto [error] = co_await wake_.async_wait(kNoThrow);
      if (!error && on_silence_) Post(on_silence_);
    }
    std::string bytes = std::exchange(queued_.empty() ? body_ : queued_, {});
    writing_ = bytes.size();
    claim_.Set(Counted(reserved_));
    co_return bytes;
  }

  // `close` ends the connection if the reply is abandoned. Null takes that back.
  void OnAbandon(std::function<void()> close) { close_ = std::move(close); }

  void Abandon() {
    abandoned_ = true;
    if (on_leave_) Post(std::move(on_leave_));
    std::string().swap(queued_);
    std::string().swap(body_);
    Complete();
    if (close_) close_();
  }

 private:
  // Less than a socket's own buffer. So usual events and probes never touch the budget.
  static constexpr size_t kUncountedBytes = 16 << 10;

  size_t Counted(size_t reserved) const {
    const size_t bytes = std::max(reserved, writing_ + queued_.size() + body_.size());
    return bytes > kUncountedBytes ? bytes : 0;
  }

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
    on_silence_ = nullptr;
    claim_.Set(Counted(reserved_ = 0));
    wake_.cancel();
  }

  const asio::any_io_executor strand_;
  Workers& workers_;
  // Cancelling it is the signal, and it expires only after a silence.
  asio::steady_timer wake_;
  const Framing framing_;
  const std::chrono::milliseconds silence_limit_;
  size_t backlog_limit_;
  MemoryClaim claim_;
  size_t reserved_ = 0;
  std::string headers_;
  // The size of the write under way. These two follow it, in this order.
  size_t writing_ = 0;
  std::string queued_;
  std::string body_;
  bool ended_ = false;
  std::atomic<bool> abandoned_ = false;
  std::function<void()> on_leave_;
  std::function<void()> on_silence_;
  std::function<void()> close_;
};

}  // namespace outrider::http_detail
