#include "runtime/parallel/placement.h"

#include <fmt/core.h>

#include <cmath>
#include <sstream>

#include "outrider/config.pb.h"
#include "outrider/error.h"
#include "runtime/parallel/job_key.h"

namespace outrider {
namespace {

constexpr const char* kChildVariable = "OUTRIDER_CHILD_RANK";
constexpr int kMostRanks = 1024;
constexpr int kDefaultPort = 29501;
constexpr int kLastPort = 65535;

void RequireRange(const char* field, double value, double least, double most) {
  if (value >= least && value <= most) return;
  throw Error(fmt::format("{} must be from {} to {}, not {}", field, least, most, value));
}

Placement ReadChildVariable(const std::string& text) {
  Placement child = {.is_child = true};
  std::istringstream fields(text);
  if (!(fields >> child.rank >> child.ranks >> child.local_rank >> child.local_ranks >>
        child.address >> child.port >> child.key)) {
    throw Error(fmt::format("the variable {} is Outrider's own: leave it unset", kChildVariable));
  }
  return child;
}

Launch ChooseLaunch(const Config& config, const Environment& environment) {
  const JobConfig& job = config.job();
  const int machines = job.has_nnodes() ? job.nnodes() : 1;
  RequireRange("nnodes", machines, 1, kMostRanks);
  RequireRange("node_rank", job.node_rank(), 0, machines - 1);
  if (machines > 1) {
    return {.launcher = "nnodes",
            .process = job.node_rank(),
            .processes = machines,
            .local_processes = 1};
  }
  // Either makes a launcher's processes servers of their own.
  if (job.has_nnodes() || config.model().tensor_parallel_size() == 1) return {};
  return ReadLaunch(environment).value_or(Launch());
}

std::string ChooseAddress(const JobConfig& job, const Launch& launch,
                          const Environment& environment) {
  if (launch.local_processes == launch.processes) return Placement().address;
  for (const std::string& address :
       {job.master_addr(), environment("MASTER_ADDR"), launch.first_host}) {
    if (!address.empty()) return address;
  }
  throw Error("ranks on several machines need master_addr, the name or address of rank 0's");
}

int ChoosePort(const JobConfig& job, const Launch& launch, const Environment& environment) {
  if (job.has_master_port()) {
    RequireRange("master_port", job.master_port(), 1, kLastPort);
    return job.master_port();
  }
  if (!environment("MASTER_PORT").empty()) {
    // torchrun itself listens on that port.
    const int taken = environment("TORCHELASTIC_USE_AGENT_STORE") == "True" ? 1 : 0;
    return ReadNumber(environment, "MASTER_PORT", 1, kLastPort - taken) + taken;
  }
  if (launch.job_id.empty()) return kDefaultPort;
  // So that jobs can share a machine. These lie below the ports that Linux hands out.
  return 20000 + std::stoi(ToHex(Sign("port", launch.job_id)).substr(0, 6), nullptr, 16) % 9000;
}

Placement PlaceLaunched(const Config& config, const Environment& environment) {
  Launch launch = ChooseLaunch(config, environment);
  const ModelConfig& model = config.model();
  const int ranks =
      model.has_tensor_parallel_size() ? model.tensor_parallel_size() : launch.processes;
  RequireRange("tensor_parallel_size", ranks, 1, kMostRanks);
  if (ranks % launch.processes != 0) {
    throw Error(fmt::format("tensor_parallel_size {} must be a multiple of the {} processes of {}",
                            ranks, launch.processes, launch.launcher));
  }
  const int each = ranks / launch.processes;
  Placement placement = {.rank = launch.process * each,
                         .ranks = ranks,
                         .local_rank = launch.local_process * each,
                         .local_ranks = launch.local_processes.value_or(launch.processes) * each,
                         .children = each - 1};
  if (launch.processes > 1) {
    placement.address = ChooseAddress(config.job(), launch, environment);
    placement.port = ChoosePort(config.job(), launch, environment);
    for (const char* name : {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"}) {
      if (launch.job_id.empty()) launch.job_id = environment(name);
    }
    placement.key = JobKey(launch, environment);
  } else if (ranks > 1) {
    placement.key = ToHex(RandomDigest());
  }
  return placement;
}

}  // namespace

Placement FindPlacement(const Config& config, const Environment& environment) {
  const std::string child = environment(kChildVariable);
  Placement placement =
      child.empty() ? PlaceLaunched(config, environment) : ReadChildVariable(child);
  if (config.job().has_join_timeout_seconds()) {
    const double seconds = config.job().join_timeout_seconds();
    RequireRange("join_timeout_seconds", seconds, 0.1, 1e6);
    placement.join_timeout = std::chrono::milliseconds(std::llround(1000 * seconds));
  }
  placement.purpose = fmt::format("{} {} {} {}", OUTRIDER_VERSION, placement.ranks,
                                  config.model().path(), config.model().revision());
  return placement;
}

std::string ChildVariable(const Placement& parent, int index) {
  return fmt::format("{}={} {} {} {} {} {} {}", kChildVariable, parent.rank + index, parent.ranks,
                     parent.local_rank + index, parent.local_ranks, parent.address, parent.port,
                     parent.key);
}

}  // namespace outrider
