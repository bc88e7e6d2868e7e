#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>

namespace outrider {

// A count that only rises. Safe on any thread.
class Counter {
 public:
  explicit Counter(std::string help) : help_(std::move(help)) {}

  void Add(uint64_t amount) { value_.fetch_add(amount, std::memory_order_relaxed); }
  uint64_t Value() const { return value_.load(std::memory_order_relaxed); }
  const std::string& Help() const { return help_; }

 private:
  std::string help_;
  std::atomic<uint64_t> value_ = 0;
};

// What plugins publish at /metrics. It is on the host, and outlives them.
class Counters {
 public:
  // Call it in a constructor. The metric is outrider_plugin_NAME_total, so begin `name` with the
  // plugin's own. The same name gives the same counter. Throws Error unless `name` is of small
  // letters, digits and underscores.
  Counter& Add(const std::string& name, const std::string& help);
  const std::map<std::string, Counter>& ByName() const { return by_name_; }

 private:
  std::map<std::string, Counter> by_name_;
};

}  // namespace outrider
