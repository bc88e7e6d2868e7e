#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace outrider {

struct HttpRequest {
  std::string method;
  // Without any query.
  std::string path;
  std::string body;
};

// The way back to one client. Answer with Send, or with BeginEvents, SendEvent and EndEvents. None
// of them blocks, and what is sent to a client that has left is dropped.
// Post is safe on any thread. Call the rest only from the handler or from a posted task.
class HttpReply {
 public:
  virtual ~HttpReply() = default;

  // A whole response, whose body is JSON or empty.
  virtual void Send(int status, std::string_view json) = 0;

  // Server-sent events, with status 200. `data` is one line.
  virtual void BeginEvents() = 0;
  virtual void SendEvent(std::string_view data) = 0;
  virtual void EndEvents() = 0;

  // `action` runs once if the client leaves, or stops reading, before the response is complete.
  virtual void OnLeave(std::function<void()> action) = 0;

  // Runs `task` after the handler has returned and after the tasks posted before it.
  virtual void Post(std::function<void()> task) = 0;
};

// What an HttpServer serves. It is called on many threads at once.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // May keep `reply` and answer later.
  virtual void Handle(const HttpRequest& request, const std::shared_ptr<HttpReply>& reply) = 0;

  // Answers a request that could not be read.
  virtual void Refuse(int status, const std::string& reason, HttpReply& reply) = 0;
};

}  // namespace outrider
