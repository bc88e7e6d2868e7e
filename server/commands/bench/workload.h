#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "server/commands/bench/client.h"
#include "server/commands/bench/prompts.h"
#include "server/setup/flags/bench_options.h"

namespace outrider::bench {

// kUnsaid is for a server that does not know the field.
enum class Drafts { kOff, kScheduled, kFixed, kUnsaid };

struct RunSpec {
  std::string model;
  Drafts drafts = Drafts::kOff;
  int requests = 0;
  // Requests take these in turn, unless they have their own.
  std::span<const double> temperatures;
  // 0 means that requests wait for a free stream instead.
  double request_rate = 0;
  int first_request = 0;
};

// Makes the requests of runs. Request number N always has the same prompt, seed and arrival.
class Workload {
 public:
  // `options` must outlive it. `chats` says how bare text is asked.
  Workload(const Options& options, std::vector<Prompt> prompts, bool chats);

  int PromptCount() const { return static_cast<int>(prompts_.size()); }
  const Prompt& PromptOf(size_t request) const { return prompts_[request % prompts_.size()]; }

  // The flag's, or else the lines' own, or else some usual ones. There is at least one.
  const std::vector<double>& Temperatures() const { return temperatures_; }
  bool HasOwnTemperatures() const { return has_own_temperatures_; }
  double TemperatureOf(size_t request, std::span<const double> in_turn) const;

  // Those that some line sets, and that are sent otherwise to the server of `model`.
  std::set<std::string> ReplacedFields(const std::string& model) const;

  // No two runs, and no two uses of a prompt, share anything in the prefix cache.
  std::vector<Call> Calls(const RunSpec& spec) const;

  // Of what the first `requests` ask.
  std::string Hash(int requests) const;

 private:
  boost::json::object Question(int request) const;

  const Options& options_;
  std::vector<Prompt> prompts_;
  bool chats_;
  std::vector<double> temperatures_;
  bool has_own_temperatures_ = false;
};

}  // namespace outrider::bench
