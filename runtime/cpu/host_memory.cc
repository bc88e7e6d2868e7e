#include "runtime/cpu/host_memory.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "outrider/error.h"
#include "runtime/cpu/machine.h"

namespace outrider::cpu {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kLeastMappedBytes = 256 << 10;
// Reading the limits takes several files, which only a large block is worth.
constexpr size_t kLeastCheckedBytes = 64 << 20;

[[noreturn]] void ThrowOutOfMemory(size_t bytes) {
  const MemoryInfo memory = MachineMemory();
  throw Error(fmt::format("cannot allocate {} MiB of memory: {} of {} MiB are free", bytes >> 20,
                          memory.free_bytes >> 20, memory.total_bytes >> 20));
}

void* TakeZeroed(size_t bytes) {
  if (bytes < kLeastMappedBytes) {
    void* memory = nullptr;
    if (posix_memalign(&memory, kAlignment, bytes) != 0) ThrowOutOfMemory(bytes);
    return std::memset(memory, 0, bytes);
  }
  // The kernel grants a mapping past a control group's limit, and kills the process that fills it.
  if (bytes >= kLeastCheckedBytes && bytes > MachineMemory().total_bytes) ThrowOutOfMemory(bytes);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) ThrowOutOfMemory(bytes);
  return memory;
}

}  // namespace

void* HostMemory::Allocate(size_t bytes) {
  if (bytes == 0) return nullptr;
  void* memory = TakeZeroed(bytes);
  sizes_.emplace(memory, bytes);
  allocated_bytes_ += bytes;
  return memory;
}

void HostMemory::Free(void* memory) noexcept {
  const auto block = sizes_.extract(memory);
  if (!block) return;
  allocated_bytes_ -= block.mapped();
  if (block.mapped() >= kLeastMappedBytes) {
    munmap(memory, block.mapped());
  } else {
    std::free(memory);
  }
}

void PreferHugePages(void* memory, size_t bytes) {
  if (bytes >= kLeastMappedBytes) madvise(memory, bytes, MADV_HUGEPAGE);
}

}  // namespace outrider::cpu
