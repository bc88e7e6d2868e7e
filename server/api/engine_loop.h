#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/engine/progress.h"
#include "core/engine/request_group.h"
#include "outrider/error.h"
#include "server/api/metrics/engine_metrics.h"
#include "server/api/metrics/request_metrics.h"

namespace outrider {

// The methods of an Engine, as functions, so that a test can stand in for one.
struct EngineCalls {
  std::function<void(RequestGroup)> add;
  std::function<void(RequestId)> cancel;
  std::function<bool()> has_work;
  std::function<std::vector<Progress>(const std::function<void()>&)> step;
  std::function<StepSummary()> last_step;
  std::function<EngineStats()> stats;
};

struct TimedProgress : Progress {
  // When its request's first step began, and when this one ended.
  Clock::time_point admitted;
  Clock::time_point time;
};

// Hears about the requests of one submission, in order. A call may still arrive just after a
// cancellation.
class RequestListener {
 public:
  virtual ~RequestListener() = default;
  virtual void OnProgress(TimedProgress progress) = 0;
  // Once for each request that the loop gives up. One that fails alone says so in its progress.
  virtual void OnFailure(const std::string& reason) = 0;
};

// The loop takes no request now. It may later, or after a restart.
class Unavailable : public Error {
 public:
  using Error::Error;
};

struct LoopOptions {
  // Running and waiting together. See RoomFor.
  size_t max_requests = 0;
  Clock::duration stall_timeout{};
  Clock::duration drain_timeout{};
  // Runs tasks in order on another thread. The engine's thread hands over one task for each step,
  // however many requests run, and that task calls their listeners.
  std::function<void(std::function<void()>)> dispatch;
  // Called once, on another thread, if Run should return but is stuck in a step.
  std::function<void()> on_stuck;
};

// Drives an engine on the thread that calls Run, for requests that come from any thread. While a
// step is overdue, and after the engine has thrown, every request fails.
class EngineLoop {
 public:
  // `metrics` must outlive the loop, and the loop the running of its tasks.
  EngineLoop(EngineCalls engine, EngineMetrics& metrics, LoopOptions options);

  // Steps while there is work and sleeps while there is none, until it has drained. Returns false
  // if the engine threw on the way.
  bool Run();

  // The rest is safe on any thread.

  // Takes no more requests, and fails those that are unfinished after the drain timeout.
  void Drain();

  // Fails every request, now and from now on, as if the engine had thrown.
  void Fail(const std::string& cause);

  // Takes all of `requests`, which must be valid, or throws Unavailable. They get the id that it
  // returns and the following ones. Keeps `listener` until they have ended.
  RequestId Submit(RequestGroup requests, const std::shared_ptr<RequestListener>& listener);

  // Does nothing if the request has ended.
  void Cancel(RequestId id);

  // Throws Unavailable unless it is healthy and not draining.
  void RequireOpen() const;

 private:
  struct Inbox {
    std::vector<RequestGroup> added;
    std::vector<RequestId> cancelled;
  };
  struct Entry {
    std::shared_ptr<RequestListener> listener;
    std::optional<Clock::time_point> admitted;
  };
  using Lock = std::unique_lock<std::mutex>;

  void StepUntilDrained();
  std::optional<Inbox> TakeInbox(bool wait);
  void TakeArrivals();
  void Step();
  void Deliver(std::vector<Progress> step, std::span<const RequestId> admitted,
               Clock::time_point began, Clock::time_point ended);
  void Watch(const std::stop_token& stop);
  // These need the lock.
  void RequireOpen(const Lock& lock) const;
  void FailAll(const Lock& lock, const std::string& reason);
  bool Drained() const { return drain_deadline_ && entries_.empty(); }

  const EngineCalls engine_;
  EngineMetrics& metrics_;
  const LoopOptions options_;

  mutable std::mutex mutex_;
  std::condition_variable wake_engine_;
  std::condition_variable_any wake_watchdog_;
  Inbox inbox_;
  std::unordered_map<RequestId, Entry> entries_;
  RequestId next_id_ = 1;
  // Ticks of the watchdog since the engine's thread last went to work; nothing while it sleeps.
  std::optional<int> busy_ticks_;
  bool stalled_ = false;
  std::optional<std::string> failure_;
  std::optional<Clock::time_point> drain_deadline_;
};

}  // namespace outrider
