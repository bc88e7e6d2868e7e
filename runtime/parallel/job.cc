#include "runtime/parallel/job.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <cstdlib>

#include "outrider/error.h"
#include "outrider/job.pb.h"
#include "runtime/log/log.h"

namespace outrider {
namespace {

using namespace std::chrono_literals;

constexpr auto kTick = 50ms;
// How long a symptom waits for a lifeline to bring its cause.
constexpr auto kTimeForCause = 1s;
constexpr auto kTimeToExit = 2s;

}  // namespace

Job::Job(Placement placement, const ChildCommand& children) : placement_(std::move(placement)) {
  const Listener listener = ListenForRanks(placement_);
  placement_.port = listener.Port();
  children_.Start(placement_, children);
  links_ = AdmitRanks(listener, placement_, children_);
  for (const Link& link : links_) sockets_.push_back(&link.work);
  watcher_ = std::jthread([this](const std::stop_token& stop) { WatchLifelines(stop); });
}

Job::~Job() {
  Watch(nullptr);
  watcher_.request_stop();
  Dismiss("");
  watcher_.join();
}

void Job::SetHandlers(Handlers handlers) {
  const std::lock_guard lock(mutex_);
  handlers_ = std::move(handlers);
}

void Job::Watch(Exchange* exchange) {
  const std::lock_guard lock(mutex_);
  exchange_ = exchange;
  over_ = exchange == nullptr;
}

void Job::Fail(const std::string& cause) {
  mutex_.lock();
  spdlog::critical("Stopping every rank: {}", cause);
  if (handlers_.on_failure) handlers_.on_failure(cause);
  Abandon(cause);
}

void Job::FailSoon(const std::string& symptom) {
  std::this_thread::sleep_for(kTimeForCause);
  Fail(symptom);
}

void Job::Abandon(const std::string& cause) {
  mutex_.lock();
  // A launcher may kill this rank as soon as another exits.
  FlushLog();
  Dismiss(cause);
  std::quick_exit(EXIT_FAILURE);
}

void Job::WatchLifelines(const std::stop_token& stop) {
  std::vector<int> lifelines;
  lifelines.reserve(links_.size());
  for (const Link& link : links_) lifelines.push_back(link.lifeline.Number());
  try {
    while (!stop.stop_requested()) {
      const std::vector<int> ready = WaitForInput(lifelines, kTick);
      const std::lock_guard lock(mutex_);
      if (over_) return;
      for (const int index : ready) Hear(index + 1);
      try {
        if (exchange_ != nullptr) exchange_->Check();
      } catch (const Error&) {
        // NCCL can see a rank die before its lifeline closes, but does not say which.
        for (const int index : WaitForInput(lifelines, kTimeForCause)) Hear(index + 1);
        throw;
      }
    }
  } catch (const std::exception& error) {
    Fail(error.what());
  }
}

void Job::Hear(int rank) {
  job::Notice notice;
  try {
    links_[rank - 1].lifeline.Receive(notice);
  } catch (const Error& error) {
    // A child's status says more, and comes just after its connections close.
    std::this_thread::sleep_for(kTick);
    children_.RequireRunning();
    Fail(fmt::format("rank {} is gone: {}", rank, error.what()));
  }
  if (!notice.failure().empty()) Fail(fmt::format("rank {} failed: {}", rank, notice.failure()));
  if (!handlers_.on_stop_request) Fail(fmt::format("rank {} was told to stop", rank));
  handlers_.on_stop_request();
}

// Waits for each to close its end, since closing ours first could lose the notice.
void Job::Dismiss(const std::string& failure) {
  job::Notice notice;
  notice.set_failure(failure);
  std::vector<const Socket*> told;
  for (const Link& link : links_) {
    try {
      link.lifeline.Send(notice);
      told.push_back(&link.lifeline);
    } catch (const Error& error) {
      spdlog::debug("A rank is gone already: {}", error.what());
    }
  }
  const auto deadline = std::chrono::steady_clock::now() + kTimeToExit;
  for (const Socket* lifeline : told) {
    try {
      while (std::chrono::steady_clock::now() < deadline) {
        if (HasInput(*lifeline, kTick)) lifeline->Receive(notice);
      }
    } catch (const Error& error) {
      spdlog::debug("A rank has exited: {}", error.what());
    }
  }
  children_.End();
}

}  // namespace outrider
