#include "runtime/cpu/machine.h"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <optional>
#include <set>
#include <sstream>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace outrider::cpu {
namespace {

namespace fs = std::filesystem;

// The file's number at `index`. A limit that is absent reads as "max" or -1, and gives nothing.
std::optional<int64_t> ReadNumber(const fs::path& file, int index = 0) {
  std::ifstream in(file);
  int64_t value = -1;
  for (int i = 0; i <= index; ++i) in >> value;
  return in && value >= 0 ? std::optional(value) : std::nullopt;
}

// The number on the file's line that starts with the word `name`.
std::optional<int64_t> ReadField(const fs::path& file, std::string_view name) {
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    std::istringstream words(line);
    std::string word;
    int64_t value = 0;
    if (words >> word >> value && word == name) return value;
  }
  return std::nullopt;
}

// The folders of the process's group and of those above it, whose limits all apply. Version 2 has
// one hierarchy, whose controller is "".
std::vector<fs::path> GroupFolders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream in(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(in, id, ':') &&
                                           std::getline(in, controllers, ':') &&
                                           std::getline(in, group);) {
    if (fmt::format(",{},", controllers).find(fmt::format(",{},", controller)) ==
        std::string::npos) {
      continue;
    }
    folders.push_back(root / "sys/fs/cgroup" / controller);
    for (const fs::path& name : fs::path(group).relative_path()) {
      folders.push_back(folders.back() / name);
    }
  }
  return folders;
}

struct MemoryFiles {
  const char* controller;
  const char* limit;
  const char* usage;
  const char* active_cache;
  const char* inactive_cache;
};

constexpr MemoryFiles kMemoryFiles[] = {
    {"", "memory.max", "memory.current", "active_file", "inactive_file"},
    {"memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file",
     "total_inactive_file"},
};

void ApplyMemoryLimit(const fs::path& folder, const MemoryFiles& files, MemoryInfo& memory) {
  const auto limit = ReadNumber(folder / files.limit);
  if (!limit) return;
  const int64_t cached = ReadField(folder / "memory.stat", files.active_cache).value_or(0) +
                         ReadField(folder / "memory.stat", files.inactive_cache).value_or(0);
  const int64_t used = ReadNumber(folder / files.usage).value_or(0) - cached;
  memory.total_bytes = std::min<size_t>(memory.total_bytes, *limit);
  memory.free_bytes =
      std::min<size_t>(memory.free_bytes, *limit - std::clamp<int64_t>(used, 0, *limit));
}

int64_t PhysicalCores(const fs::path& root) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) {
    return std::thread::hardware_concurrency();
  }
  std::set<int64_t> first_siblings;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const auto file =
        fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu);
    first_siblings.insert(ReadNumber(root / file).value_or(cpu));
  }
  return std::ssize(first_siblings);
}

}  // namespace

MemoryInfo MachineMemory(const fs::path& root) {
  const auto read = [&](std::string_view field, int fallback_pages) -> size_t {
    const auto kibibytes = ReadField(root / "proc/meminfo", field);
    return kibibytes ? *kibibytes * 1024 : sysconf(fallback_pages) * sysconf(_SC_PAGESIZE);
  };
  MemoryInfo memory{read("MemTotal:", _SC_PHYS_PAGES), read("MemAvailable:", _SC_AVPHYS_PAGES)};
  for (const MemoryFiles& files : kMemoryFiles) {
    for (const fs::path& folder : GroupFolders(root, files.controller)) {
      ApplyMemoryLimit(folder, files, memory);
    }
  }
  return memory;
}

int UsableCores(const fs::path& root) {
  int64_t cores = PhysicalCores(root);
  const auto apply_quota = [&](std::optional<int64_t> quota, std::optional<int64_t> period) {
    if (quota && period > 0) cores = std::min(cores, CeilDiv(*quota, *period));
  };
  for (const fs::path& folder : GroupFolders(root, "")) {
    apply_quota(ReadNumber(folder / "cpu.max"), ReadNumber(folder / "cpu.max", 1));
  }
  for (const fs::path& folder : GroupFolders(root, "cpu")) {
    apply_quota(ReadNumber(folder / "cpu.cfs_quota_us"), ReadNumber(folder / "cpu.cfs_period_us"));
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

}  // namespace outrider::cpu
