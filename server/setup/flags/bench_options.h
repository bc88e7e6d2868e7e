#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace outrider::bench {

// The measure that verdicts go by.
enum class Slo { kTtft, kTpot, kThroughput };

// What `outrider bench` is told. Its flags have the same names.
struct Options {
  std::string base_url = "http://127.0.0.1:8000";
  std::string baseline_url;
  std::string model;
  std::string api_key;
  double timeout_seconds = 600;

  std::vector<std::filesystem::path> prompt_files;
  std::optional<int> max_tokens;
  bool ignore_eos = false;
  std::optional<int> draft_tokens;
  bool fixed = false;
  int seed = 0;

  // Empty leaves them to the prompts.
  std::vector<double> temperatures;
  // There is at least one concurrency or rate.
  std::vector<int> concurrencies;
  std::vector<double> request_rates;
  std::optional<int> requests;
  int repeats = 3;

  Slo slo = Slo::kTpot;
  std::filesystem::path compare;
  std::filesystem::path output_dir = "bench-results";
};

}  // namespace outrider::bench
