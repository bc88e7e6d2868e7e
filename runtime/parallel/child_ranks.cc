#include "runtime/parallel/child_ranks.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>

#include "outrider/error.h"
#include "runtime/parallel/socket.h"

namespace outrider {
namespace {

constexpr int kCannotRun = 127;

[[noreturn]] void FailToStart() {
  throw Error(fmt::format("cannot start another rank: {}", std::strerror(errno)));
}

Descriptor FileWith(const std::string& text) {
  Descriptor file(memfd_create("input", MFD_CLOEXEC));
  if (!file.IsOpen() || pwrite(file.Number(), text.data(), text.size(), 0) != std::ssize(text)) {
    FailToStart();
  }
  return file;
}

pid_t Spawn(ChildCommand command, std::string variable) {
  std::vector<char*> arguments;
  arguments.reserve(command.words.size() + 1);
  for (std::string& word : command.words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  std::vector<char*> variables = {variable.data()};
  for (char** inherited = environ; *inherited != nullptr; ++inherited) {
    variables.push_back(*inherited);
  }
  variables.push_back(nullptr);
  const Descriptor input = FileWith(command.standard_input);

  // Not posix_spawn, which cannot tie the child's life to ours.
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) FailToStart();
  if (child > 0) return child;
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
      dup2(input.Number(), STDIN_FILENO) == STDIN_FILENO) {
    execve(arguments.front(), arguments.data(), variables.data());
  }
  _exit(kCannotRun);
}

}  // namespace

void ChildRanks::Start(const Placement& parent, const ChildCommand& command) {
  for (int index = 1; index <= parent.children; ++index) {
    children_.push_back({parent.rank + index, Spawn(command, ChildVariable(parent, index))});
  }
}

void ChildRanks::RequireRunning() {
  for (auto child = children_.begin(); child != children_.end(); ++child) {
    int status = 0;
    if (waitpid(child->process, &status, WNOHANG) == 0) continue;
    const int rank = child->rank;
    children_.erase(child);
    throw Error(WIFSIGNALED(status)
                    ? fmt::format("rank {} was ended by signal {}", rank, WTERMSIG(status))
                    : fmt::format("rank {} exited with code {}", rank, WEXITSTATUS(status)));
  }
}

void ChildRanks::End() {
  for (const Child& child : children_) kill(child.process, SIGKILL);
  for (const Child& child : children_) {
    while (waitpid(child.process, nullptr, 0) < 0 && errno == EINTR) continue;
  }
  children_.clear();
}

}  // namespace outrider
