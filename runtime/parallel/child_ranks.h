#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "runtime/parallel/placement.h"

namespace outrider {

// How a rank starts the others that it is to start.
struct ChildCommand {
  // The program's path, and its arguments.
  std::vector<std::string> words;
  std::string standard_input;
};

// The processes of Placement::children. They die with the thread that starts them, however it ends.
class ChildRanks {
 public:
  ChildRanks() = default;
  ChildRanks(const ChildRanks&) = delete;
  ChildRanks& operator=(const ChildRanks&) = delete;
  ~ChildRanks() { End(); }

  // Throws Error.
  void Start(const Placement& parent, const ChildCommand& command);
  // Throws Error if one has exited.
  void RequireRunning();
  // Kills those that still run, and waits until they are gone.
  void End();

 private:
  struct Child {
    int rank;
    pid_t process;
  };

  std::vector<Child> children_;
};

}  // namespace outrider
