#include "runtime/log/background_writer.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <utility>

namespace outrider {

BackgroundWriter::BackgroundWriter(int descriptor, Options options)
    : descriptor_(descriptor),
      options_(std::move(options)),
      thread_(std::bind_front(&BackgroundWriter::Run, this)) {}

void BackgroundWriter::Add(std::string_view line, bool important) {
  const size_t room = options_.capacity_bytes + (important ? options_.capacity_bytes / 4 : 0);
  const std::lock_guard lock(mutex_);
  if (waiting_bytes_ + line.size() > room) {
    ++(waiting_.empty() ? NewBatch() : waiting_.back()).dropped_after;
  } else {
    const bool joins = !waiting_.empty() && waiting_.back().dropped_after == 0 &&
                       waiting_.back().lines.size() + line.size() <= PIPE_BUF;
    (joins ? waiting_.back() : NewBatch()).lines += line;
    waiting_bytes_ += line.size();
  }
  wake_.notify_one();
}

// It polls, since a signal handler may take no lock, and counts its own ticks, so that a process
// that was suspended does not blame its reader.
void BackgroundWriter::Flush(std::chrono::milliseconds longest) {
  const int64_t wanted = batches_added_;
  int64_t writes = writes_;
  int64_t idle_ticks = 0;
  for (int64_t tick = 0; tick < longest.count(); ++tick) {
    if (batches_done_ >= wanted || paused_at_ == writes) return;
    poll(nullptr, 0, /*timeout=*/1);
    const int64_t before = std::exchange(writes, writes_);
    idle_ticks = writes == before ? idle_ticks + 1 : 0;
    if (idle_ticks >= options_.patience.count()) paused_at_ = writes;
  }
}

BackgroundWriter::Batch& BackgroundWriter::NewBatch() {
  Batch& batch = waiting_.emplace_back();
  ++batches_added_;
  return batch;
}

void BackgroundWriter::Run(const std::stop_token& stop) {
  // SIGPIPE and SIGXFSZ go to the thread that writes, and a handler that flushes must run
  // elsewhere.
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);

  std::unique_lock lock(mutex_);
  while (wake_.wait(lock, stop, [this] { return !waiting_.empty(); })) {
    const Batch batch = std::move(waiting_.front());
    waiting_.pop_front();
    waiting_bytes_ -= batch.lines.size();
    lock.unlock();
    const std::string_view lost = ReportLoss() ? Write(batch.lines) : batch.lines;
    unreported_ += std::ranges::count(lost, '\n') + batch.dropped_after;
    if (lost.empty()) ReportLoss();
    ++batches_done_;
    lock.lock();
  }
}

bool BackgroundWriter::ReportLoss() {
  if (unreported_ == 0) return true;
  if (!Write((line_is_cut_ ? "\n" : "") + options_.describe_loss(unreported_)).empty())
    return false;
  unreported_ = 0;
  return true;
}

std::string_view BackgroundWriter::Write(std::string_view text) {
  while (!text.empty()) {
    const ssize_t size = write(descriptor_, text.data(), std::min<size_t>(text.size(), PIPE_BUF));
    if (size > 0) {
      line_is_cut_ = text[size - 1] != '\n';
      text.remove_prefix(size);
      ++writes_;
    } else if (size < 0 && (errno == EAGAIN || errno == EINTR)) {
      // Any process that shares the descriptor may have made it non-blocking.
      pollfd room = {descriptor_, POLLOUT};
      poll(&room, 1, /*timeout=*/-1);
    } else {
      break;
    }
  }
  return text;
}

}  // namespace outrider
