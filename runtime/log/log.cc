#include "runtime/log/log.h"

#include <fcntl.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>

#include "outrider/error.h"
#include "runtime/log/background_writer.h"

namespace outrider {
namespace {

constexpr const char* kLinePattern = "%Y-%m-%d %T.%e %^%l%$ %v";
constexpr size_t kMostWaitingBytes = 4 << 20;
constexpr std::chrono::seconds kPatienceWithReader{2};
// The other threads run on meanwhile, so even a reader that is only slow gets no longer.
constexpr std::chrono::seconds kLongestFlushInCrash{5};

// Never destroyed, since its thread may be stuck in a write when the process exits.
std::atomic<BackgroundWriter*> detached_writer = nullptr;

void Emit(std::string_view text, bool important) {
  if (BackgroundWriter* writer = detached_writer) return writer->Add(text, important);
  std::fwrite(text.data(), 1, text.size(), stderr);
}

class StandardErrorSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    // ANSI codes, by level.
    constexpr std::array kColors = {"37", "36", "32", "33;1", "31;1", "1;41", "0"};
    spdlog::memory_buf_t buffer;
    formatter_->format(message, buffer);
    std::string line(buffer.data(), buffer.size());
    if (has_colors_) {
      line.insert(message.color_range_end, "\x1b[m");
      line.insert(message.color_range_start, fmt::format("\x1b[{}m", kColors.at(message.level)));
    }
    Emit(line, message.level >= spdlog::level::warn);
  }

  // A plugin that flushes must not wait for the reader.
  void flush_() override {}

  bool has_colors_ = isatty(STDERR_FILENO) != 0 && spdlog::details::os::is_color_terminal();
};

// Otherwise a client's socket could get the number of a closed stream, and with it the log. Opened
// the wrong way round, they fail as closed ones do.
void OccupyClosedStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) >= 0) continue;
    if (open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY) != stream) {
      throw Error("a standard stream is closed, and /dev/null cannot take its place");
    }
  }
}

std::string DescribeLostLines(int64_t lines) {
  const std::string text =
      fmt::format("Lines dropped here, since the log could not take them: {}", lines);
  spdlog::memory_buf_t line;
  spdlog::pattern_formatter(kLinePattern).format({"", spdlog::level::warn, text}, line);
  return {line.data(), line.size()};
}

void FlushInCrash(int signal, siginfo_t* info, void* /*context*/) {
  detached_writer.load()->Flush(kLongestFlushInCrash);
  std::signal(signal, SIG_DFL);
  // A fault comes again by itself, so that a core dump shows its address.
  if (info->si_code <= 0) raise(signal);
}

// The usual handler writes to stderr itself: out of turn, and for ever if the reader has paused.
[[noreturn]] void LogAndAbort() {
  try {
    if (const std::exception_ptr cause = std::current_exception()) std::rethrow_exception(cause);
    spdlog::critical("Aborting, since std::terminate was called");
  } catch (const std::exception& error) {
    spdlog::critical("Aborting for an exception that nothing caught: {}", error.what());
  } catch (...) {
    spdlog::critical("Aborting for an exception that is no std::exception");
  }
  std::abort();
}

void FlushAtEveryEnd() {
  std::atexit(FlushLog);
  std::at_quick_exit(FlushLog);
  std::set_terminate(LogAndAbort);
  struct sigaction action = {};
  action.sa_sigaction = FlushInCrash;
  action.sa_flags = SA_SIGINFO;
  for (const int signal : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV}) {
    // A sanitizer keeps its handler, whose report ours would spoil.
    struct sigaction usual = {};
    sigaction(signal, nullptr, &usual);
    if (usual.sa_handler == SIG_DFL) sigaction(signal, &action, nullptr);
  }
}

}  // namespace

void StartLog() {
  OccupyClosedStreams();
  spdlog::set_default_logger(spdlog::create<StandardErrorSink>("outrider"));
  spdlog::set_pattern(kLinePattern);
  spdlog::set_error_handler(
      [](const std::string& fault) { WriteToLog("Cannot log a line: " + fault + '\n'); });
}

void DetachLog() {
  detached_writer = new BackgroundWriter(
      STDERR_FILENO, {kMostWaitingBytes, kPatienceWithReader, DescribeLostLines});
  FlushAtEveryEnd();
  // For libraries and plugins that print by themselves.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

void WriteToLog(std::string_view text) { Emit(text, /*important=*/true); }

void FlushLog() {
  if (BackgroundWriter* writer = detached_writer) writer->Flush();
}

}  // namespace outrider
