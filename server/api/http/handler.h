#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/api/http/memory_budget.h"

namespace outrider {

struct HttpRequest {
  // Empty if it is absent. `name` is in lower case.
  std::string_view Header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }

  std::string method;
  // Without any query or HttpOptions::root_path, so it may be empty.
  std::string path;
  std::map<std::string, std::string, std::less<>> headers;
  std::string body;
  // Whether it came on a connection past the server's limit.
  bool surplus = false;
  // Counts it against HttpOptions::body_memory for as long as it is kept.
  std::shared_ptr<MemoryClaim> claim;
};

// The way back to one client. Answer with Send, or with BeginEvents, SendEvents and EndEvents. None
// of them blocks, and what is sent to a client that has left is dropped.
// Post is safe on any thread. Call the rest only from the handler or from a posted task.
class HttpReply {
 public:
  virtual ~HttpReply() = default;

  // Call it before the response begins. `value` is escaped.
  virtual void AddHeader(std::string_view name, std::string_view value) = 0;

  // A whole response.
  virtual void Send(int status, std::string body, std::string_view content_type) = 0;
  void SendJson(int status, std::string json) { Send(status, std::move(json), "application/json"); }

  // Claims this much in all of HttpOptions::reply_memory, for what the handler keeps or is about to
  // send. Returns false if there is no room. What has been sent counts until it is written.
  virtual bool Reserve(size_t bytes) = 0;

  // Server-sent events, with status 200. `text` is whole ones, as server_sent_event.h writes them.
  virtual void BeginEvents() = 0;
  virtual void SendEvents(std::string_view text) = 0;
  virtual void EndEvents() = 0;
  // Calls `action` whenever the stream has had nothing to write for HttpOptions::silence_limit.
  virtual void OnSilence(std::function<void()> action) = 0;
  // Lets the client fall this much further behind, for events that come in a burst.
  virtual void AllowBacklog(size_t bytes) = 0;

  // `action` is posted once if the client leaves, or falls too far behind, before the response is
  // complete; also if that has already happened. It replaces any earlier one.
  virtual void OnLeave(std::function<void()> action) = 0;

  // Runs `task` after the handler has returned and after the tasks posted before it.
  virtual void Post(std::function<void()> task) = 0;
  // Runs `work` on a thread that serves no connection, unless the client has left by then. `bytes`
  // is about how much it reads or writes, and it waits only behind work of such a size.
  virtual void Offload(size_t bytes, std::function<void()> work) = 0;
};

struct HttpRefusal {
  int status = 400;
  std::string reason;
};

// What an HttpServer serves. It is called on many threads at once.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // Sees a request before its body is read.
  virtual std::optional<HttpRefusal> Screen(const HttpRequest& request) = 0;

  // May keep `reply` and answer later.
  virtual void Handle(HttpRequest request, const std::shared_ptr<HttpReply>& reply) = 0;

  // Answers at once a request that was screened out, or of which not all could be read.
  virtual void Refuse(const HttpRequest& request, const HttpRefusal& refusal, HttpReply& reply) = 0;
};

}  // namespace outrider
