#pragma once

#include <csignal>
#include <ctime>
#include <initializer_list>

namespace outrider {

// Holds back signals from this thread while it lives, so that a loop can ask for them.
class HeldSignals {
 public:
  HeldSignals(std::initializer_list<int> signals) {
    sigemptyset(&held_);
    for (const int signal : signals) sigaddset(&held_, signal);
    pthread_sigmask(SIG_BLOCK, &held_, &before_);
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  // Those that came too late to be asked for are dropped.
  ~HeldSignals() {
    while (TakeOne()) {
    }
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

  // Whether one has come since the last call.
  bool TakeOne() {
    const timespec no_wait{};
    return sigtimedwait(&held_, nullptr, &no_wait) > 0;
  }

 private:
  sigset_t held_{};
  sigset_t before_{};
};

}  // namespace outrider
