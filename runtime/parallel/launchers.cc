#include "runtime/parallel/launchers.h"

#include <fmt/core.h>

#include <charconv>
#include <cstdlib>
#include <sstream>

#include "outrider/error.h"

namespace outrider {
namespace {

constexpr int kMostProcesses = 1 << 20;

struct Variables {
  const char* launcher;
  const char* process;
  const char* processes;
  const char* local_process;
  const char* local_processes;
  const char* job_id;
  // Only for Slurm, whose job may have several.
  const char* step_id;
  // It must be set too, where another launcher may set the first two.
  const char* mark;
};

// The innermost first: srun may start mpirun's daemons or torchrun, which pass its variables on.
// SLURM_NTASKS would not do, since a batch script has it too. A script or a container may set RANK
// and WORLD_SIZE itself, so alone they come last.
constexpr Variables kLaunchers[] = {
    {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID",
     nullptr, "TORCHELASTIC_RUN_ID"},
    {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE", "PMIX_NAMESPACE"},
    {"mpirun", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", nullptr, nullptr,
     "MPI_LOCALRANKID"},
    {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", nullptr, "SLURM_JOB_ID",
     "SLURM_STEP_ID"},
    {"WORLD_SIZE", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
};

// "gpu[07-09,12]-ib,cpu1" begins with "gpu07-ib".
std::string FirstOfSlurmHosts(const std::string& hosts) {
  std::string first;
  for (size_t at = 0; at < hosts.size() && hosts[at] != ','; ++at) {
    if (hosts[at] != '[') {
      first += hosts[at];
      continue;
    }
    first += hosts.substr(at + 1, hosts.find_first_of(",-]", at) - at - 1);
    at = std::min(hosts.find(']', at), hosts.size());
  }
  return first;
}

// "4(x2),3" gives machines 0 and 1 four tasks, and machine 2 three.
std::optional<int> SlurmTasksHere(const Environment& environment) {
  int machine = ReadNumber(environment, "SLURM_NODEID", 0, kMostProcesses, 0);
  std::istringstream counts(environment("SLURM_STEP_TASKS_PER_NODE"));
  for (std::string entry; std::getline(counts, entry, ',');) {
    const char* end = entry.data() + entry.size();
    int tasks = 0;
    int machines = 1;
    const std::string_view rest(std::from_chars(entry.data(), end, tasks).ptr, end);
    if (rest.starts_with("(x")) std::from_chars(rest.data() + 2, end, machines);
    if (tasks < 1 || machines < 1) break;
    if (machine < machines) return tasks;
    machine -= machines;
  }
  return std::nullopt;
}

}  // namespace

std::string ProcessEnvironment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

int ReadNumber(const Environment& environment, const char* name, int least, int most,
               std::optional<int> fallback) {
  const std::string text = environment(name);
  if (text.empty() && fallback) return *fallback;
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number < least || number > most) {
    throw Error(fmt::format("the variable {} must be a number from {} to {}, not '{}'", name, least,
                            most, text));
  }
  return number;
}

std::optional<Launch> ReadLaunch(const Environment& environment) {
  const auto read = [&](const char* name) { return name == nullptr ? "" : environment(name); };
  for (const Variables& names : kLaunchers) {
    if (read(names.process).empty() || read(names.processes).empty()) continue;
    if (names.mark != nullptr && read(names.mark).empty()) continue;
    Launch launch = {.launcher = names.launcher,
                     .processes = ReadNumber(environment, names.processes, 1, kMostProcesses),
                     .job_id = read(names.job_id)};
    if (launch.processes == 1) return std::nullopt;
    launch.process = ReadNumber(environment, names.process, 0, launch.processes - 1);
    if (!read(names.local_processes).empty()) {
      launch.local_processes = ReadNumber(environment, names.local_processes, 1, launch.processes);
    }
    if (names.step_id != nullptr) {
      launch.job_id += "." + read(names.step_id);
      launch.local_processes = SlurmTasksHere(environment);
      launch.first_host = FirstOfSlurmHosts(environment("SLURM_STEP_NODELIST"));
    }
    const int here = launch.local_processes.value_or(launch.processes);
    launch.local_process =
        ReadNumber(environment, names.local_process, 0, here - 1, launch.process % here);
    // Open MPI draws it at random for each job.
    if (launch.launcher == "mpirun") {
      launch.secret = environment("OMPI_MCA_orte_precondition_transports");
    }
    return launch;
  }
  return std::nullopt;
}

}  // namespace outrider
