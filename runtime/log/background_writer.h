#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

namespace outrider {

// Writes lines in order on a thread of its own, so that whoever reads them can stall nobody, and no
// failure to write raises a signal. Thread-safe.
//
// spdlog's asynchronous logger would bound lines and not bytes, lose lines without a word, and hang
// at exit on a reader that has paused.
class BackgroundWriter {
 public:
  struct Options {
    // For lines that wait. Important ones may take a quarter more.
    size_t capacity_bytes;
    // How long Flush waits for a reader that takes nothing.
    std::chrono::milliseconds patience;
    // The line that takes the place of this many, which had no room or could not be written.
    std::function<std::string(int64_t lines)> describe_loss;
  };

  // `descriptor` stays the caller's. Destruction waits for the reader, however long that takes.
  BackgroundWriter(int descriptor, Options options);

  // Never waits for the reader.
  void Add(std::string_view line, bool important = false);

  // Waits until the lines added so far are written, the reader has paused, or `longest` is over.
  // One pause is waited for only once. Safe in a signal handler.
  void Flush(std::chrono::milliseconds longest = std::chrono::milliseconds::max());

 private:
  // Whole lines for one write, which no other process that shares a pipe can come between.
  struct Batch {
    std::string lines;
    int64_t dropped_after = 0;
  };

  Batch& NewBatch();
  void Run(const std::stop_token& stop);
  bool ReportLoss();
  // Returns what could not be written.
  std::string_view Write(std::string_view text);

  const int descriptor_;
  const Options options_;

  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::deque<Batch> waiting_;
  size_t waiting_bytes_ = 0;

  std::atomic<int64_t> batches_added_ = 0;
  std::atomic<int64_t> batches_done_ = 0;
  std::atomic<int64_t> writes_ = 0;
  // What `writes_` was when Flush last found the reader paused.
  std::atomic<int64_t> paused_at_ = -1;

  // Only for the thread.
  int64_t unreported_ = 0;
  bool line_is_cut_ = false;
  std::jthread thread_;
};

}  // namespace outrider
