#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "runtime/exchange.h"
#include "runtime/parallel/rendezvous.h"

namespace outrider {

// The part in a job of a rank other than 0. It is never destroyed: a thread of its own ends the
// process once rank 0 has ended the job or is gone, whatever the others are stuck in.
//
// The first SIGINT or SIGTERM goes to rank 0, which finishes its requests. A second one ends the
// process.
class Membership {
 public:
  // Starts its children and joins rank 0. Throws Error.
  Membership(const Placement& placement, const ChildCommand& children);

  const Placement& GetPlacement() const { return placement_; }
  const Socket& Work() const { return link_.work; }

  // Checks `exchange` from now on.
  void Watch(Exchange& exchange) { exchange_ = &exchange; }
  // Reports to rank 0, and waits for it to end the job.
  [[noreturn]] void Fail(const std::string& cause);

 private:
  [[noreturn]] void WatchLifeline();
  void CheckHealth();
  // An empty `failure` asks for a stop.
  void Notify(const std::string& failure);
  [[noreturn]] void Exit(const std::string& failure);

  Placement placement_;
  ChildRanks children_;
  Link link_;
  std::atomic<Exchange*> exchange_ = nullptr;
  std::mutex sending_;
};

}  // namespace outrider
