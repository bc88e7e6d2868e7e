#include "runtime/parallel/membership.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "outrider/error.h"
#include "outrider/job.pb.h"

namespace outrider {
namespace {

using namespace std::chrono_literals;

// A handler, since blocking them would not reach the threads that CUDA has started.
std::atomic<int> stop_signals = 0;

void CountStopSignals() {
  struct sigaction action = {};
  action.sa_handler = [](int /*signal*/) { ++stop_signals; };
  action.sa_flags = SA_RESTART;
  if (sigaction(SIGINT, &action, nullptr) != 0 || sigaction(SIGTERM, &action, nullptr) != 0) {
    throw Error("cannot take over SIGINT and SIGTERM");
  }
}

}  // namespace

Membership::Membership(const Placement& placement, const ChildCommand& children)
    : placement_(placement), link_(JoinFirstRank(placement)) {
  children_.Start(placement, children);
  CountStopSignals();
  std::thread([this] { WatchLifeline(); }).detach();
}

// To exit first would have a launcher kill rank 0 before it has told its clients and its log.
void Membership::Fail(const std::string& cause) {
  Notify(cause.empty() ? "an unknown error" : cause);
  while (true) pause();
}

void Membership::WatchLifeline() {
  try {
    for (bool stopping = false; !HasInput(link_.lifeline, 50ms); CheckHealth()) {
      if (stop_signals > 1) Exit("it got a second signal");
      if (stop_signals > 0 && !std::exchange(stopping, true)) Notify("");
    }
    job::Notice notice;
    link_.lifeline.Receive(notice);
    Exit(notice.failure());
  } catch (const std::exception& error) {
    Exit(fmt::format("rank 0 is gone: {}", error.what()));
  }
}

void Membership::CheckHealth() {
  try {
    if (Exchange* exchange = exchange_) exchange->Check();
    children_.RequireRunning();
  } catch (const Error& error) {
    exchange_ = nullptr;
    Notify(error.what());
  }
}

void Membership::Notify(const std::string& failure) {
  job::Notice notice;
  notice.set_failure(failure);
  const std::lock_guard lock(sending_);
  try {
    link_.lifeline.Send(notice);
  } catch (const Error& error) {
    spdlog::debug("Rank 0 is gone already: {}", error.what());
  }
}

void Membership::Exit(const std::string& failure) {
  // A child shares its parent's log, which has the cause.
  if (!failure.empty() && !placement_.is_child) {
    spdlog::critical("Rank {} stops: {}", placement_.rank, failure);
  }
  children_.End();
  std::quick_exit(failure.empty() ? EXIT_SUCCESS : EXIT_FAILURE);
}

}  // namespace outrider
