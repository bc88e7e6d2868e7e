#pragma once

#include <functional>
#include <optional>
#include <string>

namespace outrider {

// The value of an environment variable. Empty if it is not set.
using Environment = std::function<std::string(const char* name)>;

std::string ProcessEnvironment(const char* name);

// A variable's value, or `fallback` if it is not set. Throws Error unless it is a number in range.
int ReadNumber(const Environment& environment, const char* name, int least, int most,
               std::optional<int> fallback = {});

// What a launcher tells one of the processes that it has started.
struct Launch {
  // For messages, such as "mpirun".
  std::string launcher;
  int process = 0;
  int processes = 1;
  // On this machine. Their count is absent if the launcher does not say.
  int local_process = 0;
  std::optional<int> local_processes;
  // These are empty if the launcher has none.
  std::string job_id;
  std::string secret;
  std::string first_host;
};

// Absent unless torchrun, Open MPI, MPICH or srun has started several processes. Throws Error,
// naming the variable, for a value that makes no sense.
std::optional<Launch> ReadLaunch(const Environment& environment);

}  // namespace outrider
