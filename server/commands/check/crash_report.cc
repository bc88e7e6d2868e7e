#include "server/commands/check/crash_report.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <cstring>

namespace outrider::check {
namespace {

// A signal handler takes no argument of ours, and may not allocate.
std::atomic<const char*> running_plugin = nullptr;
std::atomic<const char*> running_method = nullptr;
std::array<char, 256> running_test = {"Starts"};
// The plugin's own may have overflowed.
std::array<char, 1 << 16> handler_stack;

void OnFatalSignal(int signal) {
  const char* plugin = running_plugin;
  if (plugin == nullptr) {
    std::raise(signal);
    return;
  }
  for (const char* part : std::initializer_list<const char*>{
           "FAILED   ", running_test.data(), ": ", plugin, " crashed in ", running_method.load(),
           ", with SIG", sigabbrev_np(signal), "\n"}) {
    if (write(STDOUT_FILENO, part, std::strlen(part)) < 0) break;
  }
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

void ReportCrashes() {
  const stack_t stack = {.ss_sp = handler_stack.data(), .ss_size = handler_stack.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action = {};
  action.sa_handler = OnFatalSignal;
  action.sa_flags = SA_ONSTACK | SA_RESETHAND;
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP})
    sigaction(signal, &action, nullptr);
}

void NameTest(std::string_view test) {
  running_test.at(test.copy(running_test.data(), running_test.size() - 1)) = '\0';
}

PluginCall::PluginCall(const char* plugin, const char* method) {
  running_method = method;
  running_plugin = plugin;
}

PluginCall::~PluginCall() { running_plugin = nullptr; }

}  // namespace outrider::check
