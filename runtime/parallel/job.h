#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "runtime/exchange.h"
#include "runtime/parallel/rendezvous.h"

namespace outrider {

// Rank 0's hold on the other ranks. A job cannot go on without one of them, and its threads may be
// stuck in a collective by then, so a failure ends the process, with code 1.
//
// Make it and destroy it on one thread. The methods are safe on any.
class Job {
 public:
  // These run on any thread, one at a time.
  struct Handlers {
    // Another rank got SIGINT or SIGTERM. With no handler, that is a failure.
    std::function<void()> on_stop_request;
    // The last thing to run.
    std::function<void(const std::string& cause)> on_failure;
  };

  // Starts its children, and returns once every rank has joined. Throws Error.
  Job(Placement placement, const ChildCommand& children);
  // The other ranks exit, with code 0.
  ~Job();

  const Placement& GetPlacement() const { return placement_; }
  // Link::work of rank 1 and up.
  const std::vector<const Socket*>& Sockets() const { return sockets_; }

  // Once it returns, the earlier ones are not running.
  void SetHandlers(Handlers handlers);
  // Checks `exchange` from now on. Null says that the work is over, and failures no longer count.
  void Watch(Exchange* exchange);

  // Logs the cause, calls the handler, and goes on as Abandon.
  [[noreturn]] void Fail(const std::string& cause);
  // As Fail, unless another rank reports the real cause within a moment.
  [[noreturn]] void FailSoon(const std::string& symptom);
  // Tells the other ranks why, and ends the process.
  [[noreturn]] void Abandon(const std::string& cause);

 private:
  void WatchLifelines(const std::stop_token& stop);
  void Hear(int rank);
  void Dismiss(const std::string& failure);

  Placement placement_;
  ChildRanks children_;
  std::vector<Link> links_;
  std::vector<const Socket*> sockets_;

  // A failure takes it for good.
  std::recursive_mutex mutex_;
  Handlers handlers_;
  Exchange* exchange_ = nullptr;
  bool over_ = false;
  std::jthread watcher_;
};

}  // namespace outrider
