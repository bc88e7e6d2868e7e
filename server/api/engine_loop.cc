#include "server/api/engine_loop.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "server/api/http/memory_budget.h"

namespace outrider {
namespace {

// The watchdog counts ticks and not time, so that a process which was suspended has not stalled.
constexpr int kTicksToStall = 10;

constexpr const char* kStalled = "the engine has stalled";
constexpr const char* kShuttingDown = "the server is shutting down";

}  // namespace

EngineLoop::EngineLoop(EngineCalls engine, EngineMetrics& metrics, LoopOptions options)
    : engine_(std::move(engine)), metrics_(metrics), options_(std::move(options)) {}

bool EngineLoop::Run() {
  const std::jthread watchdog([this](const std::stop_token& stop) { Watch(stop); });
  try {
    StepUntilDrained();
    return true;
  } catch (const std::exception& error) {
    spdlog::critical("The engine has failed, and the server needs a restart: {}", error.what());
    Fail(error.what());
    Lock lock(mutex_);
    busy_ticks_.reset();
    stalled_ = false;
    inbox_ = {};
    wake_engine_.wait(lock, [&] { return Drained(); });
    return false;
  }
}

void EngineLoop::Fail(const std::string& cause) {
  const Lock lock(mutex_);
  metrics_.SetHealthy(false);
  FailAll(lock, failure_.emplace("the engine has failed: " + cause));
}

void EngineLoop::Drain() {
  const Lock lock(mutex_);
  if (drain_deadline_) return;
  drain_deadline_ = Clock::now() + options_.drain_timeout;
  if (!entries_.empty()) {
    spdlog::info("Answers under way ({}) get {:g} s to finish; a second signal stops at once",
                 entries_.size(), std::chrono::duration<double>(options_.drain_timeout).count());
  }
  wake_engine_.notify_one();
  wake_watchdog_.notify_one();
}

RequestId EngineLoop::Submit(RequestGroup requests,
                             const std::shared_ptr<RequestListener>& listener) {
  const Lock lock(mutex_);
  RequireOpen(lock);
  const size_t count = requests.Size();
  const size_t room =
      entries_.empty() ? options_.max_requests : RoomFor(count, options_.max_requests);
  if (entries_.size() + count > room) {
    throw Unavailable(fmt::format(
        "the queue is full: {} answers are under way, this request adds {}, and the limit is {}",
        entries_.size(), count, room));
  }
  const RequestId first_id = requests.common.id = next_id_;
  for (size_t i = 0; i < count; ++i) entries_.emplace(next_id_++, Entry{listener});
  inbox_.added.push_back(std::move(requests));
  wake_engine_.notify_one();
  return first_id;
}

void EngineLoop::Cancel(RequestId id) {
  const Lock lock(mutex_);
  if (entries_.erase(id) == 0) return;
  inbox_.cancelled.push_back(id);
  wake_engine_.notify_one();
}

void EngineLoop::RequireOpen() const { RequireOpen(Lock(mutex_)); }

void EngineLoop::RequireOpen(const Lock& /*lock*/) const {
  if (failure_) throw Unavailable(*failure_);
  if (stalled_) throw Unavailable(kStalled);
  if (drain_deadline_) throw Unavailable(kShuttingDown);
}

void EngineLoop::StepUntilDrained() {
  while (std::optional<Inbox> inbox = TakeInbox(/*wait=*/!engine_.has_work())) {
    for (RequestGroup& request : inbox->added) engine_.add(std::move(request));
    for (const RequestId id : inbox->cancelled) engine_.cancel(id);
    metrics_.Observe(engine_.stats());
    if (engine_.has_work()) Step();
  }
}

std::optional<EngineLoop::Inbox> EngineLoop::TakeInbox(bool wait) {
  Lock lock(mutex_);
  busy_ticks_.reset();
  if (std::exchange(stalled_, false)) {
    spdlog::warn("The engine runs again");
    metrics_.SetHealthy(!failure_);
  }
  if (wait) wake_engine_.wait(lock, [&] { return Drained() || !inbox_.added.empty(); });
  if (Drained()) return std::nullopt;
  busy_ticks_ = 0;
  return std::exchange(inbox_, {});
}

void EngineLoop::TakeArrivals() {
  Lock lock(mutex_);
  std::vector<RequestGroup> added = std::exchange(inbox_.added, {});
  lock.unlock();
  for (RequestGroup& request : added) engine_.add(std::move(request));
}

void EngineLoop::Step() {
  const Clock::time_point began = Clock::now();
  std::vector<Progress> progress = engine_.step([this] { TakeArrivals(); });
  const Clock::time_point ended = Clock::now();
  StepSummary summary = engine_.last_step();
  if (summary.rows == 0 && progress.empty()) return;
  // Before any client hears of the step, so that what it then reads at /metrics includes it.
  metrics_.Observe(summary);
  metrics_.Observe(engine_.stats());
  options_.dispatch([this, began, ended, progress = std::move(progress),
                     admitted = std::move(summary.admitted)]() mutable {
    Deliver(std::move(progress), admitted, began, ended);
  });
}

void EngineLoop::Deliver(std::vector<Progress> step, std::span<const RequestId> admitted,
                         Clock::time_point began, Clock::time_point ended) {
  std::vector<std::pair<std::shared_ptr<RequestListener>, TimedProgress>> deliveries;
  deliveries.reserve(step.size());
  {
    const Lock lock(mutex_);
    for (const RequestId id : admitted) {
      const auto found = entries_.find(id);
      if (found != entries_.end() && !found->second.admitted) found->second.admitted = began;
    }
    for (Progress& progress : step) {
      const auto found = entries_.find(progress.id);
      if (found == entries_.end()) continue;
      const bool last = progress.end || progress.failure;
      deliveries.emplace_back(
          found->second.listener,
          TimedProgress{std::move(progress), found->second.admitted.value_or(began), ended});
      if (last) entries_.erase(found);
    }
    if (Drained()) wake_engine_.notify_one();
  }
  for (auto& [listener, progress] : deliveries) listener->OnProgress(std::move(progress));
}

void EngineLoop::Watch(const std::stop_token& stop) {
  const Clock::duration tick = options_.stall_timeout / kTicksToStall;
  Clock::time_point next_tick = Clock::now() + tick;
  Lock lock(mutex_);
  while (!stop.stop_requested()) {
    if (Clock::now() >= next_tick) {
      next_tick = Clock::now() + tick;
      if (busy_ticks_ && !stalled_ && ++*busy_ticks_ > kTicksToStall) {
        spdlog::critical("The engine has stalled: a step has taken over {:g} s",
                         std::chrono::duration<double>(options_.stall_timeout).count());
        stalled_ = true;
        metrics_.SetHealthy(false);
        FailAll(lock, kStalled);
      }
    }
    const std::optional<Clock::time_point> deadline = drain_deadline_;
    if (deadline && Clock::now() >= *deadline) FailAll(lock, kShuttingDown);
    if (deadline && stalled_) {
      lock.unlock();
      return options_.on_stuck();
    }
    const bool drains = deadline && !entries_.empty();
    wake_watchdog_.wait_until(lock, stop, drains ? std::min(next_tick, *deadline) : next_tick,
                              [&] { return drain_deadline_ != deadline; });
  }
}

void EngineLoop::FailAll(const Lock& /*lock*/, const std::string& reason) {
  if (entries_.empty()) return;
  for (const auto& [id, entry] : entries_) inbox_.cancelled.push_back(id);
  options_.dispatch([reason = reason, failed = std::exchange(entries_, {})] {
    for (const auto& [id, entry] : failed) entry.listener->OnFailure(reason);
  });
  wake_engine_.notify_one();
}

}  // namespace outrider
