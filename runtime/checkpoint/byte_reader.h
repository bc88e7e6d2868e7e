#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "outrider/error.h"

namespace outrider {

// Reads bytes in order, without owning them. Throws Error rather than pass their end.
class ByteReader {
 public:
  // `what` names the bytes in that error. A static string.
  ByteReader(std::string_view bytes, const char* what) : rest_(bytes), what_(what) {}

  bool AtEnd() const { return rest_.empty(); }

  std::string_view Take(uint64_t count) {
    if (count > rest_.size()) throw Error(std::string(what_) + " is truncated or damaged");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  // Takes the newline too, but does not return it.
  std::string_view TakeLine() {
    const std::string_view line = Take(rest_.find('\n'));
    Take(1);
    return line;
  }

  // Little-endian.
  template <typename Integer>
  Integer Read() {
    static_assert(std::endian::native == std::endian::little);
    Integer number;
    const std::string_view bytes = Take(sizeof number);
    std::memcpy(&number, bytes.data(), bytes.size());
    return number;
  }

 private:
  std::string_view rest_;
  const char* what_;
};

}  // namespace outrider
