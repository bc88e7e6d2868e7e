#include "server/generation/engine_loop.h"

#include <spdlog/spdlog.h>

#include <utility>

namespace outrider {

EngineLoop::EngineLoop(EngineCalls engine, Dispatch dispatch)
    : engine_(std::move(engine)), dispatch_(std::move(dispatch)) {}

bool EngineLoop::Run() {
  try {
    StepUntilStopped();
    Close("the server is shutting down");
    return true;
  } catch (const std::exception& error) {
    spdlog::critical("The engine has failed, and the server needs a restart: {}", error.what());
    Close(std::string("the engine has failed: ") + error.what());
  }
  std::unique_lock lock(mutex_);
  wake_.wait(lock, [&] { return stopping_; });
  return false;
}

void EngineLoop::Stop() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  wake_.notify_one();
}

RequestId EngineLoop::Submit(Request request, std::shared_ptr<RequestListener> listener) {
  std::unique_lock lock(mutex_);
  const RequestId id = request.id = ++last_id_;
  listeners_.emplace(id, std::move(listener));
  if (closed_reason_) {
    lock.unlock();
    dispatch_([this] { FailListeners(); });
  } else {
    inbox_.added.push_back(std::move(request));
    wake_.notify_one();
  }
  return id;
}

void EngineLoop::Cancel(RequestId id) {
  // No wake-up: a loop that holds the request is not asleep.
  const std::lock_guard lock(mutex_);
  if (listeners_.erase(id) > 0) inbox_.cancelled.push_back(id);
}

std::optional<std::string> EngineLoop::ClosedReason() const {
  const std::lock_guard lock(mutex_);
  return closed_reason_;
}

void EngineLoop::StepUntilStopped() {
  while (std::optional<Inbox> inbox = TakeInbox(/*wait=*/!engine_.has_work())) {
    for (Request& request : inbox->added) engine_.add(std::move(request));
    for (const RequestId id : inbox->cancelled) engine_.cancel(id);
    if (!engine_.has_work()) continue;
    dispatch_([this, step = engine_.step()]() mutable {
      for (Progress& progress : step) Deliver(std::move(progress));
    });
  }
}

std::optional<EngineLoop::Inbox> EngineLoop::TakeInbox(bool wait) {
  std::unique_lock lock(mutex_);
  if (wait) wake_.wait(lock, [&] { return stopping_ || !inbox_.added.empty(); });
  if (stopping_) return std::nullopt;
  return std::exchange(inbox_, {});
}

void EngineLoop::Deliver(Progress progress) {
  std::unique_lock lock(mutex_);
  const auto found = listeners_.find(progress.id);
  if (found == listeners_.end()) return;
  const std::shared_ptr<RequestListener> listener = found->second;
  if (progress.end) listeners_.erase(found);
  lock.unlock();
  listener->OnProgress(std::move(progress));
}

void EngineLoop::Close(const std::string& reason) {
  {
    const std::lock_guard lock(mutex_);
    closed_reason_ = reason;
  }
  dispatch_([this] { FailListeners(); });
}

void EngineLoop::FailListeners() {
  std::unique_lock lock(mutex_);
  const auto listeners = std::exchange(listeners_, {});
  const std::string reason = *closed_reason_;
  lock.unlock();
  for (const auto& [id, listener] : listeners) listener->OnFailure(reason);
}

}  // namespace outrider
