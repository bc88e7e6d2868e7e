#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/progress.h"
#include "outrider/request.h"

namespace outrider {

// The methods of an Engine, as functions, so that a test can stand in for one.
struct EngineCalls {
  std::function<void(Request)> add;
  std::function<void(RequestId)> cancel;
  std::function<bool()> has_work;
  std::function<std::vector<Progress>()> step;
};

// Hears about one request, in order. A call may still arrive just after a cancellation.
class RequestListener {
 public:
  virtual ~RequestListener() = default;
  virtual void OnProgress(Progress progress) = 0;
  // The loop has closed, and nothing follows.
  virtual void OnFailure(const std::string& reason) = 0;
};

// Drives an engine on the thread that calls Run, for requests that come from any thread.
class EngineLoop {
 public:
  // Runs tasks in order on another thread. The engine's thread hands over one task for each step,
  // however many requests run, and that task calls their listeners.
  using Dispatch = std::function<void(std::function<void()>)>;

  // The loop must outlive the running of its tasks.
  EngineLoop(EngineCalls engine, Dispatch dispatch);

  // Steps while there is work and sleeps while there is none, until Stop. If the engine throws, the
  // loop closes, and returns false at Stop.
  bool Run();

  // The rest is safe on any thread.

  // Closes the loop after the current step.
  void Stop();

  // Gives `request`, which must be valid, its id. Keeps `listener` until the request ends.
  RequestId Submit(Request request, std::shared_ptr<RequestListener> listener);

  // Does nothing if the request has ended.
  void Cancel(RequestId id);

  // Why every request now fails; nothing while the loop is open.
  std::optional<std::string> ClosedReason() const;

 private:
  struct Inbox {
    std::vector<Request> added;
    std::vector<RequestId> cancelled;
  };

  void StepUntilStopped();
  std::optional<Inbox> TakeInbox(bool wait);
  void Deliver(Progress progress);
  void Close(const std::string& reason);
  void FailListeners();

  const EngineCalls engine_;
  const Dispatch dispatch_;

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  Inbox inbox_;
  std::unordered_map<RequestId, std::shared_ptr<RequestListener>> listeners_;
  RequestId last_id_ = 0;
  bool stopping_ = false;
  std::optional<std::string> closed_reason_;
};

}  // namespace outrider
