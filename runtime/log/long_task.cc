#include "runtime/log/long_task.h"

#include <spdlog/spdlog.h>
#include <spdlog/stopwatch.h>

#include <condition_variable>
#include <functional>
#include <mutex>
#include <utility>

namespace outrider {

LongTask::LongTask(std::string name, int64_t total, std::string unit)
    : name_(std::move(name)),
      total_(total),
      unit_(std::move(unit)),
      reporter_(std::bind_front(&LongTask::Report, this)) {}

void LongTask::Report(const std::stop_token& stop) const {
  const spdlog::stopwatch watch;
  std::mutex mutex;
  std::condition_variable_any wake;
  std::unique_lock lock(mutex);
  while (!wake.wait_for(lock, stop, interval_, [&] { return stop.stop_requested(); })) {
    if (!nesting_.IsInnermost()) continue;
    const std::string count =
        total_ > 0 ? fmt::format("{} of {} {}, ", done_.load(), total_, unit_) : "";
    spdlog::info("{}: {}{:.0f} s so far", name_, count, watch.elapsed().count());
  }
}

}  // namespace outrider
