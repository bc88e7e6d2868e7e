#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "server/api/http/handler.h"

namespace outrider {

// In PEM format. With neither, the server speaks plain HTTP.
struct TlsFiles {
  // The server's own comes first, and then the rest of its chain.
  std::string certificate;
  // If empty, the key is in the other file.
  std::string key;
};

struct HttpOptions {
  std::string host = "127.0.0.1";
  // 0 takes any free port.
  int port = 8000;
  size_t body_limit = size_t{16} << 20;
  // Connections past this many get one request, marked as surplus, and little time to send it.
  int connection_limit = 16384;
  // For an idle connection, and for each handshake, header, body and write. The wait for the
  // handler has no limit.
  std::chrono::milliseconds timeout = std::chrono::seconds(75);
  // For HttpReply::OnSilence. Zero means never.
  std::chrono::milliseconds silence_limit = std::chrono::seconds(15);
  // A client is dropped when more events than this wait behind the write that is under way.
  size_t backlog_limit = size_t{8} << 20;
  // For all requests with a body, from their headers until the handler has read them.
  MemoryBudget body_memory{size_t{512} << 20};
  // For all responses. A stream whose client falls behind when it is full is dropped.
  MemoryBudget reply_memory{size_t{1} << 30};
  TlsFiles tls;
  // Such as "/llm", with no slash at its end. A request's path may begin with it, or not.
  std::string root_path;
};

// HTTP/1.1 on threads of its own, which sleep when there is nothing to do. It must outlive every
// HttpReply that it hands out.
class HttpServer {
 public:
  // Takes the address but accepts no connection yet. Throws Error, naming the address or the file.
  explicit HttpServer(const HttpOptions& options);
  ~HttpServer();

  // Such as "http://127.0.0.1:8000", with the port that it really has.
  std::string Url() const;
  int Port() const;

  // Calls `action` on a server thread at the first SIGINT or SIGTERM. A second one kills the
  // program. Call it before Start.
  void OnStopSignal(std::function<void()> action);

  // Begins to accept, and uses `handler` until Stop. Throws Error.
  void Start(HttpHandler& handler);

  // Runs `task` on a server thread, after the tasks posted before it. Safe on any thread.
  void Post(std::function<void()> task);

  // Stops accepting, gives responses under way `grace` to finish, and joins the threads.
  void Stop(std::chrono::milliseconds grace);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace outrider
