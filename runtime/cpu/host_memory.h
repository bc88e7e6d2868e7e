#pragma once

#include <cstddef>
#include <unordered_map>

namespace outrider::cpu {

// Zeroed blocks, aligned to 256 bytes. A large one takes memory only where it is touched. Not
// thread-safe.
class HostMemory {
 public:
  // Null for no bytes. Throws Error if the machine cannot hold them.
  void* Allocate(size_t bytes);
  void Free(void* memory) noexcept;
  size_t AllocatedBytes() const { return allocated_bytes_; }

 private:
  std::unordered_map<void*, size_t> sizes_;
  size_t allocated_bytes_ = 0;
};

// Asks for huge pages under a block. It is then faster to fill and to read, and takes memory in
// steps of a huge page. Only a hint.
void PreferHugePages(void* memory, size_t bytes);

}  // namespace outrider::cpu
