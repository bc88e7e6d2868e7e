#include "server/setup/assembly/memory_plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <ranges>
#include <string>
#include <utility>

#include "outrider/error.h"
#include "server/setup/assembly/engine_settings.h"

namespace outrider {
namespace {

// The CPU shares its memory with everything else, so its pool is modest unless the config asks.
constexpr int64_t kCpuPoolBytes = int64_t{4} << 30;
// Advice on what would fit leaves room for this many tokens.
constexpr int kUsefulContext = 4096;
// Recurrent states take at most these shares of what is left: first for slots, by default and if
// the config asks for more, and then for spares.
constexpr double kShareForSlots = 0.5;
constexpr double kMostShareForSlots = 0.85;
constexpr double kShareForSpares = 0.25;
// Logits of drafts take at most one byte of so many that are left.
constexpr int kLeftForADraftByte = 32;
// They take none of the KV for so many tokens in each slot. With less, many slots stay empty, and
// their rows serve drafts.
constexpr int kTokensOfAShortRequest = 512;
// With few slots, so many spares still pay: a paused chat has two.
constexpr int kUsefulSpares = 64;

int64_t Budget(const EngineConfig& config, DeviceKind device, const MemoryInfo& memory) {
  const double share = config.has_gpu_memory_utilization() ? config.gpu_memory_utilization() : 0.9;
  if (!(share > 0 && share <= 1)) {
    throw Error(fmt::format("gpu_memory_utilization must be above 0 and at most 1, not {}", share));
  }
  const auto free = static_cast<int64_t>(memory.free_bytes);
  if (device == DeviceKind::kCpu) return free;
  return std::min(free, static_cast<int64_t>(share * static_cast<double>(memory.total_bytes)));
}

// The share of a GPU at which `bytes` would fit, as a piece of advice, if there is one.
std::string AdviseShare(DeviceKind device, const MemoryInfo& memory, int64_t bytes) {
  if (device == DeviceKind::kCpu || std::cmp_greater(bytes, memory.free_bytes)) return "";
  const double share = static_cast<double>(bytes) / static_cast<double>(memory.total_bytes);
  return fmt::format("raise gpu_memory_utilization to {:.2f}, or ", std::ceil(share * 100) / 100);
}

// In bytes.
struct Ledger {
  // In pages, which may be fewer than none.
  int64_t Room() const { return (budget - weights - buffers) / page_bytes; }

  MemoryInfo memory;
  int64_t budget;
  int64_t weights;
  int64_t buffers;
  int64_t page_bytes;
  WindowLayout windows;
};

// Kernels count a pool's tokens, and in a pool with windows its lines of 64 bytes, in 31 bits.
int64_t MostPages(const Ledger& ledger) {
  const int parts = ledger.windows.parts;
  const int64_t by_tokens = INT32_MAX / kPageTokens / (parts + 1);
  return parts == 0 ? by_tokens : std::min(by_tokens, int64_t{INT32_MAX} * 64 / ledger.page_bytes);
}

// In tokens, up to `context`.
int LongestRequest(const WindowLayout& windows, int64_t pages, int context) {
  const auto fits = [&](int tokens) { return windows.PagesToServe(tokens) <= pages; };
  return *std::ranges::partition_point(std::views::iota(1, context + 1), fits) - 1;
}

// The KV that the config asks for, in one way or another, with the null page.
int64_t StatedKvBytes(const EngineConfig& config, const Ledger& ledger) {
  const int64_t page_bytes = ledger.page_bytes;
  if (config.has_kv_pages()) return (int64_t{config.kv_pages()} + 1) * page_bytes;
  if (config.has_kv_cache_bytes())
    return std::min(config.kv_cache_bytes(), INT64_MAX / 2) + page_bytes;
  return config.has_max_model_len()
             ? (ledger.windows.PagesToServe(config.max_model_len()) + 1) * page_bytes
             : 0;
}

// As in vLLM, KV that is stated in bytes may go past gpu_memory_utilization. Where it need not, the
// share still bounds what recurrent states take.
void LiftShareForStatedKv(const EngineConfig& config, const RankMemory& rank, Ledger& ledger) {
  if (!config.has_kv_cache_bytes() || config.has_kv_pages()) return;
  const auto one_request = static_cast<int64_t>(rank.needs.bytes_per_slot + rank.state_bytes);
  if (ledger.weights + ledger.buffers + one_request + StatedKvBytes(config, ledger) > ledger.budget)
    ledger.budget = static_cast<int64_t>(ledger.memory.free_bytes);
}

// How many items of `each(rank)` bytes fit in a share of what all ranks have left beside the stated
// KV, from 1 to `most`.
int CountThatFits(const EngineConfig& config, std::span<const Ledger> ledgers,
                  std::span<const RankMemory> ranks, double share, int most,
                  size_t (*each)(const RankMemory&)) {
  double count = most;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const Ledger& ledger = ledgers[rank];
    const auto left = static_cast<double>(ledger.budget - ledger.weights - ledger.buffers) -
                      static_cast<double>(StatedKvBytes(config, ledger));
    if (const size_t bytes = each(ranks[rank]); bytes > 0)
      count = std::min(count, share * left / static_cast<double>(bytes));
  }
  return static_cast<int>(std::max(count, 1.0));
}

int SpareStates(const EngineConfig& config, std::span<const Ledger> ledgers,
                std::span<const RankMemory> ranks, int requests) {
  if (config.has_spare_states() && (config.spare_states() < 1 || config.spare_states() > 16384)) {
    throw Error(fmt::format("spare_states must be from 1 to 16384, not {}", config.spare_states()));
  }
  if (ranks.front().state_bytes == 0 || config.disable_prefix_caching()) return 0;
  if (config.has_spare_states()) return config.spare_states();
  return CountThatFits(config, ledgers, ranks, kShareForSpares, std::max(requests, kUsefulSpares),
                       [](const RankMemory& rank) { return rank.state_bytes; });
}

MemoryPlan PlanRank(const EngineConfig& config, DeviceKind device, const PassLimits& limits,
                    const Ledger& ledger, double loan_share) {
  const auto& [memory, budget, weights, buffers, page_bytes, windows] = ledger;
  // Less the null page.
  const int64_t fitting = std::min(ledger.Room(), MostPages(ledger)) - 1;
  if (fitting < 1) {
    const int64_t least_kv =
        (windows.PagesToServe(std::min(limits.context, kUsefulContext)) + 1) * page_bytes;
    throw DoesNotFit(fmt::format(
        "the model does not fit: {:.2f} GiB of weights and {:.2f} GiB of buffers leave no room for "
        "KV in the {:.2f} GiB that may be used; {}{}use weights of at most {:.2f} GiB: a smaller "
        "model, {}or --quantization int8 (about half) or int4 (about a quarter)",
        GiB(weights), GiB(buffers), GiB(budget),
        AdviseShare(device, memory, weights + buffers + least_kv),
        weights + least_kv < budget ? "lower max_num_batched_tokens or max_num_seqs, or " : "",
        GiB(std::max<int64_t>(budget - buffers - least_kv, 0)),
        device == DeviceKind::kCuda ? "more GPUs with --tensor-parallel-size, " : ""));
  }

  const int64_t request_pages = windows.PagesToServe(limits.context);
  const auto loans =
      static_cast<int64_t>(std::ceil(loan_share * static_cast<double>(request_pages)));
  int64_t pages = std::min(fitting, (PagesFor(limits.context) + loans) * limits.requests);
  if (config.has_kv_pages()) {
    pages = config.kv_pages();
    if (pages < 1 || pages > fitting) {
      throw DoesNotFit(
          fmt::format("kv_pages must be from 1 to the {} that fit, not {}", fitting, pages));
    }
  } else if (config.has_kv_cache_bytes()) {
    pages = config.kv_cache_bytes() / page_bytes;
    if (pages < 1 || pages > fitting) {
      throw DoesNotFit(fmt::format("kv_cache_bytes must be from {} to the {} that fit, not {}",
                                   page_bytes, fitting * page_bytes, config.kv_cache_bytes()));
    }
  } else if (device == DeviceKind::kCpu) {
    const int64_t modest = std::max<int64_t>(1, std::min(fitting / 2, kCpuPoolBytes / page_bytes));
    pages =
        std::min(pages, std::max(modest, config.has_max_model_len() ? request_pages + loans : 0));
  }

  const int tokens = LongestRequest(windows, pages, limits.context);
  if (config.has_max_model_len() && tokens < limits.context) {
    throw DoesNotFit(fmt::format(
        "max_model_len {} does not fit: the KV pool holds {} tokens ({:.2f} GiB); {}lower "
        "max_model_len to {}",
        limits.context, tokens, GiB(pages * page_bytes),
        config.has_kv_pages() ? fmt::format("raise kv_pages to {}, or ", request_pages)
        : config.has_kv_cache_bytes()
            ? fmt::format("raise kv_cache_bytes to {}, or ", request_pages * page_bytes)
            : AdviseShare(device, memory, weights + buffers + (request_pages + 1) * page_bytes),
        tokens));
  }
  return {static_cast<int>(pages) + 1, tokens};
}

}  // namespace

int FitLogitRows(const EngineConfig& config, DeviceKind device, const PassLimits& limits,
                 const RankMemory& first_rank, int vocabulary) {
  const int least = PlainLogitRows(limits);
  if (config.has_max_logit_rows() || limits.logit_rows <= least) return limits.logit_rows;
  // The logits, and their copy for logprobs.
  const int64_t row_bytes = int64_t{2} * vocabulary * int64_t{sizeof(float)};
  const int64_t wanted = limits.logit_rows - least;
  const MemoryNeeds& needs = first_rank.needs;
  const int64_t left = Budget(config, device, first_rank.memory) + wanted * row_bytes -
                       static_cast<int64_t>(needs.weight_bytes + needs.workspace_bytes);
  const int64_t short_kv = static_cast<int64_t>(needs.bytes_per_token) * limits.requests *
                           std::min(limits.context, kTokensOfAShortRequest);
  const int64_t bytes = std::min(left / kLeftForADraftByte, left - short_kv);
  return least + static_cast<int>(std::clamp<int64_t>(bytes / row_bytes, 0, wanted));
}

MemoryPlan PlanMemory(const EngineConfig& config, DeviceKind device, const PassLimits& limits,
                      std::span<const RankMemory> ranks, double loan_share,
                      const WindowLayout& windows) {
  std::vector<Ledger> ledgers;
  for (const auto& [memory, needs, state_bytes] : ranks) {
    ledgers.push_back({memory, Budget(config, device, memory),
                       static_cast<int64_t>(needs.weight_bytes),
                       static_cast<int64_t>(needs.workspace_bytes),
                       static_cast<int64_t>(needs.bytes_per_token * kPageTokens), windows});
  }
  for (size_t rank = 0; rank < ranks.size(); ++rank)
    LiftShareForStatedKv(config, ranks[rank], ledgers[rank]);
  PassLimits fitted = limits;
  if (ranks.front().state_bytes > 0) {
    const double share = config.has_max_num_seqs() ? kMostShareForSlots : kShareForSlots;
    fitted.requests =
        CountThatFits(config, ledgers, ranks, share, limits.requests,
                      [](const RankMemory& rank) { return rank.needs.bytes_per_slot; });
  }
  for (size_t rank = 0; rank < ranks.size(); ++rank)
    ledgers[rank].buffers +=
        static_cast<int64_t>(ranks[rank].needs.bytes_per_slot * fitted.requests);
  const int spares = SpareStates(config, ledgers, ranks, fitted.requests);
  for (size_t rank = 0; rank < ranks.size(); ++rank)
    ledgers[rank].buffers += static_cast<int64_t>(ranks[rank].state_bytes * spares);

  const auto tightest = std::ranges::min_element(ledgers, {}, &Ledger::Room);
  try {
    MemoryPlan plan = PlanRank(config, device, fitted, *tightest, loan_share);
    plan.requests = fitted.requests;
    plan.spare_states = spares;
    for (const Ledger& ledger : ledgers) plan.budget_bytes.push_back(ledger.budget);
    return plan;
  } catch (const DoesNotFit& error) {
    if (ranks.size() == 1) throw;
    throw DoesNotFit(fmt::format("on rank {} of {}, {}", tightest - ledgers.begin(), ranks.size(),
                                 error.what()));
  }
}

}  // namespace outrider
