#pragma once

#include <fmt/core.h>

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>

#include "outrider/error.h"

// What keeps a template, which is someone else's program, from taking the server down.
namespace outrider::jinja {

constexpr size_t kMaxValueBytes = size_t{64} << 20;  // Of any one value, and of the output.
constexpr int kMaxValueDepth = 128;                  // Lists and dicts within each other.
constexpr int kMaxSyntaxDepth = 256;                 // Blocks, brackets and chains of operators.
constexpr int kMaxEvaluationDepth = 1024;            // The same, through calls of macros.
constexpr size_t kMaxRangeSize = 100'000;            // As in transformers' sandbox.

// A fault at run time. The evaluator adds its line.
class Fault : public Error {
 public:
  using Error::Error;
};

template <typename... Args>
[[noreturn]] void Fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Fault(fmt::format(format, std::forward<Args>(args)...));
}

inline void CheckValueBytes(size_t bytes) {
  if (bytes > kMaxValueBytes) Fail("a value is larger than {} MiB", kMaxValueBytes >> 20);
}

inline void Append(std::string& out, std::string_view text) {
  CheckValueBytes(out.size() + text.size());
  out += text;
}

// The time and memory that one rendering may use. Bytes count when allocated, and never come back.
class Budget {
 public:
  explicit Budget(std::chrono::milliseconds time = std::chrono::seconds(10),
                  size_t bytes = size_t{1} << 30)
      : deadline_(std::chrono::steady_clock::now() + time), bytes_left_(bytes) {}

  void CheckTime() const {
    if (std::chrono::steady_clock::now() >= deadline_) Fail("rendering takes too long");
  }

  void Spend(size_t bytes) {
    if (bytes > bytes_left_) Fail("rendering takes too much memory");
    bytes_left_ -= bytes;
  }

 private:
  std::chrono::steady_clock::time_point deadline_;
  size_t bytes_left_;
};

}  // namespace outrider::jinja
