#include "server/commands/bench/sweep.h"

#include <fmt/chrono.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <ctime>

#include "outrider/error.h"
#include "runtime/hub/progress_bar.h"
#include "server/commands/bench/result_file.h"
#include "server/commands/bench/summary.h"
#include "server/commands/bench/tables.h"
#include "server/commands/bench/text.h"
#include "server/commands/bench/verdict.h"

namespace outrider::bench {
namespace {

constexpr int kLeastRequests = 8;
constexpr int kRequestsPerStream = 4;
constexpr double kSecondsOfArrivals = 20;
constexpr int kMostAcceptanceRequests = 64;

}  // namespace

Sweep::Sweep(const Options& options, std::vector<Prompt> prompts)
    : options_(options),
      server_(options.base_url, options),
      workload_(options, std::move(prompts), server_.has_chat_template) {
  if (!options.baseline_url.empty()) baseline_.emplace(options.baseline_url, options);
  RequireTwoSides();
  const Server& facts = server_.facts;
  if (!facts.foreign() && facts.has_kv_tokens() && facts.proposers().empty()) {
    spdlog::warn("{} has no proposer, so only predictions and grammars can draft", facts.url());
  }
  if (baseline_ && !baseline_->facts.proposers().empty()) {
    spdlog::warn("The baseline has a proposer too. It will not draft, but it takes memory");
  }
}

void Sweep::RequireTwoSides() const {
  const auto refuse = [](const Endpoint& server, std::string_view consequence) {
    throw Error(fmt::format("{} does not answer as Outrider does ({}), so {}", server.facts.url(),
                            server.why_foreign, consequence));
  };
  if (server_.facts.foreign()) {
    if (!baseline_ || baseline_->facts.url() == server_.facts.url()) {
      refuse(server_,
             "a request cannot turn its speculation off: give --baseline-url, with a second server "
             "that does not speculate");
    }
    if (options_.fixed || options_.draft_tokens) {
      refuse(server_, "--fixed and --draft-tokens cannot work: leave them out");
    }
  }
  if (baseline_ && baseline_->facts.foreign() && baseline_->facts.has_draft_tokens()) {
    refuse(*baseline_,
           "the speculation that its metrics show cannot be turned off: give --baseline-url a "
           "server that does not speculate");
  }
}

Result Sweep::Describe() const {
  Result result;
  result.set_format_version(kFormatVersion);
  result.set_started_at(fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(std::time(nullptr))));
  *result.mutable_server() = server_.facts;
  if (baseline_) *result.mutable_baseline() = baseline_->facts;

  Method& method = *result.mutable_method();
  method.set_slo(options_.slo == Slo::kTtft   ? "ttft"
                 : options_.slo == Slo::kTpot ? "tpot"
                                              : "throughput");
  for (const auto& file : options_.prompt_files) method.add_prompt_files(OneLine(file.string()));
  method.set_prompt_count(workload_.PromptCount());
  if (options_.max_tokens) method.set_max_tokens(*options_.max_tokens);
  method.set_ignore_eos(options_.ignore_eos);
  method.set_fixed(options_.fixed);
  std::optional<int> depth = options_.draft_tokens;
  if (server_.facts.has_draft_tokens()) {
    depth = std::min(depth.value_or(INT_MAX), server_.facts.draft_tokens());
  }
  if (depth) method.set_draft_tokens(*depth);
  method.set_repeats(options_.repeats);
  method.set_seed(options_.seed);
  method.set_own_temperatures(workload_.HasOwnTemperatures());
  for (const std::string& field : workload_.ReplacedFields(server_.facts.model()))
    method.add_replaced_fields(field);
  method.set_requests_hash(workload_.Hash(AcceptanceRequests()));

  for (int i = 0; i < AcceptanceRequests(); ++i) {
    PromptExcerpt& prompt = *result.add_prompts();
    prompt.set_source(workload_.PromptOf(i).source);
    prompt.set_text(workload_.PromptOf(i).Excerpt());
  }
  return result;
}

std::vector<std::span<const double>> Sweep::TemperatureGroups() const {
  const std::vector<double>& all = workload_.Temperatures();
  if (workload_.HasOwnTemperatures()) return {all};
  std::vector<std::span<const double>> groups;
  groups.reserve(all.size());
  for (const double& temperature : all) groups.emplace_back(&temperature, 1);
  return groups;
}

std::vector<Cell> Sweep::ListCells() const {
  std::vector<Cell> loads;
  for (const int streams : options_.concurrencies) loads.emplace_back().set_concurrency(streams);
  for (const double rate : options_.request_rates) loads.emplace_back().set_request_rate(rate);
  const std::vector<double>& all = workload_.Temperatures();
  std::vector<Cell> cells;
  for (const Cell& load : loads) {
    for (const std::span<const double> group : TemperatureGroups())
      cells.emplace_back(load).mutable_temperatures()->Add(group.begin(), group.end());
    if (TemperatureGroups().size() > 1)
      cells.emplace_back(load).mutable_temperatures()->Add(all.begin(), all.end());
  }
  return cells;
}

int Sweep::RequestsIn(const Cell& cell) const {
  const auto arrivals = static_cast<int>(std::ceil(kSecondsOfArrivals * cell.request_rate()));
  const int usual = std::max({kLeastRequests, kRequestsPerStream * cell.concurrency(), arrivals});
  // Fewer would not be that concurrency.
  return std::max(options_.requests.value_or(usual), cell.concurrency());
}

int Sweep::AcceptanceRequests() const {
  return std::min(workload_.PromptCount(), options_.requests.value_or(kMostAcceptanceRequests));
}

bool Sweep::MeasureAcceptance(std::span<const double> temperatures, const GoOn& go_on,
                              Result& result) const {
  const std::vector<Call> calls =
      workload_.Calls({server_.facts.model(), Drafts::kFixed, AcceptanceRequests(), temperatures});
  // One at a time, since a server may cut even fixed drafts under load.
  const std::optional<Run> run = server_.client.Stream(calls, 1, go_on);
  if (!run) return false;
  for (const double temperature : temperatures) {
    Acceptance acceptance = SummarizeAcceptance(temperature, *run, workload_);
    if (acceptance.requests() > 0) *result.add_acceptance() = std::move(acceptance);
  }
  return true;
}

bool Sweep::MeasureCell(Cell cell, const GoOn& go_on, Result& result) const {
  std::vector<Run> on;
  std::vector<Run> off;
  for (int turn = 0; turn < 2 * options_.repeats; ++turn) {
    // Off, on, on, off: a drift in the machine's speed then favours neither.
    const bool drafts = turn % 4 == 1 || turn % 4 == 2;
    // Each pair of runs goes on to the next prompts.
    const int first_request = turn / 2 * RequestsIn(cell);
    const Endpoint& endpoint = !drafts && baseline_ ? *baseline_ : server_;
    const std::vector<Call> calls = workload_.Calls(
        {endpoint.facts.model(),
         endpoint.facts.foreign() ? Drafts::kUnsaid
         : !drafts                ? Drafts::kOff
         : options_.fixed         ? Drafts::kFixed
                                  : Drafts::kScheduled,
         RequestsIn(cell),
         {cell.temperatures().data(), static_cast<size_t>(cell.temperatures_size())},
         cell.request_rate(),
         first_request});
    std::optional<Run> run = endpoint.client.Stream(
        calls, cell.has_concurrency() ? cell.concurrency() : calls.size(), go_on);
    if (!run) return false;
    run->first_request = first_request;
    (drafts ? on : off).push_back(*std::move(run));
  }
  *cell.mutable_on() = SummarizeSide(on, workload_);
  *cell.mutable_off() = SummarizeSide(off, workload_);
  cell.set_different_answers(CountDifferentAnswers(on, off));
  *cell.mutable_verdict() = Judge(cell, options_.slo, result);
  *result.add_cells() = std::move(cell);
  return true;
}

Result Sweep::Measure(const std::function<bool()>& interrupted) const {
  Result result = Describe();
  const std::vector<Cell> cells = ListCells();
  std::vector<std::span<const double>> groups = TemperatureGroups();
  if (server_.facts.foreign()) groups.clear();
  uint64_t requests = groups.size() * AcceptanceRequests();
  for (const Cell& cell : cells) requests += uint64_t{2} * options_.repeats * RequestsIn(cell);
  ProgressBar progress("acceptance", 0, requests, "requests");
  const GoOn go_on = [&](int ended) {
    progress.Advance(ended);
    return !interrupted();
  };
  const bool whole = std::ranges::all_of(
                         groups, [&](auto one) { return MeasureAcceptance(one, go_on, result); }) &&
                     std::ranges::all_of(cells, [&](const Cell& cell) {
                       progress.SetLabel(NameOf(cell));
                       return MeasureCell(cell, go_on, result);
                     });
  result.set_interrupted(!whole);
  return result;
}

}  // namespace outrider::bench
