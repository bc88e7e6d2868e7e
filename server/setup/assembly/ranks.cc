#include "server/setup/assembly/ranks.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "core/loader/config_reader.h"
#include "runtime/cpu/machine.h"
#include "runtime/cuda/cuda_device.h"
#include "runtime/library/follower.h"
#include "runtime/parallel/shard.h"
#include "server/setup/assembly/assembly.h"

namespace outrider {

void CheckRankCount(const Config& config, const PluginRegistry& plugins,
                    const Placement& placement) {
  if (placement.is_child) return;
  ModelLibrary models = LibraryFor(config, plugins);
  ModelSource& target = models.Open(config.model());
  RequireDivides(placement.ranks, target.Shape(), target.Name());
  if (config.engine().device() == EngineConfig::CPU || WhyNoCuda()) return;

  const int needed = placement.children + 1;
  if (cpu::UsableCores() <= needed) {
    spdlog::warn(
        "Usable CPU cores: {}, which is too few to keep the GPUs busy; give mpirun --bind-to none, "
        "or srun --cpus-per-task",
        cpu::UsableCores());
  }
  const int visible = CudaDeviceCount();
  if (visible >= needed) return;
  const int processes = placement.ranks / needed;
  std::vector<int> sizes = RankCountsFor(target.Shape(), visible * processes);
  std::erase_if(sizes, [&](int size) { return size > 1 && size % processes != 0; });
  throw Error(fmt::format(
      "tensor_parallel_size {} needs {} GPUs here, and {} {} visible; sizes that work with that: "
      "{}",
      placement.ranks, needed, visible, visible == 1 ? "is" : "are", fmt::join(sizes, ", ")));
}

ChildCommand ChildCommandFor(const Config& config, const std::filesystem::path& program) {
  Config part;
  *part.mutable_plugins() = config.plugins();
  *part.mutable_model() = config.model();
  *part.mutable_job() = config.job();
  part.set_download_dir(config.download_dir());
  part.set_hf_overrides(config.hf_overrides());
  // As a flag, since the environment would override a file's INFO.
  const std::string& level = Config::LogLevel_Name(config.log_level());
  return {{program, "serve", "--config", "/dev/stdin", "--log-level", level}, PrintConfig(part)};
}

void RunOtherRank(const Config& config, const PluginRegistry& plugins, const Placement& placement,
                  const ChildCommand& children) {
  ModelLibrary models = LibraryFor(config, plugins);
  Membership membership(placement, children);
  if (!placement.is_child) {
    spdlog::info("Joined as rank {} of {}; rank 0 takes the requests", placement.rank,
                 placement.ranks);
  }
  Follow(membership, models);
}

}  // namespace outrider
