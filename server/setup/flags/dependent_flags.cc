#include "server/setup/flags/dependent_flags.h"

#include <fmt/core.h>

#include <algorithm>

#include "outrider/error.h"
#include "outrider/types.h"
#include "server/setup/flags/absent_features.h"
#include "server/text/chat_style.h"

namespace outrider {
namespace {

constexpr std::string_view kParserKey = "reasoning_parser";

void SetReasoningParser(const DependentFlags& flags, Config& config, Notes& notes) {
  std::optional<FlagValue> parser = flags.reasoning_parser;
  const auto members = flags.structured_outputs.value_or(FlagValue{"", {"{}"}}).Members();
  for (const auto& [key, member] : members) {
    // vLLM's default for its names.
    if (member.words.front().empty()) continue;
    if (key != kParserKey) {
      AcceptKeyIfHarmless(key, member, {kParserKey}, AbsentStructuredOutputKeys(), notes);
    } else if (parser) {
      NoteNoEffect(member, parser->source + " wins, as in vLLM", notes);
    } else {
      parser = member;
    }
  }
  if (!parser) return;
  config.mutable_server()->set_reasoning_parser(
      parser->Text() == "none" ? "" : parser->Checked(ThinkingNamed));
}

void SetKvPages(const DependentFlags& flags, Config& config, Notes& notes) {
  const int64_t block_tokens = flags.block_size ? flags.block_size->Int(1) : kPageTokens;
  if (flags.kv_blocks) {
    const int64_t pages = (flags.kv_blocks->Int(1) * block_tokens + kPageTokens - 1) / kPageTokens;
    config.mutable_engine()->set_kv_pages(std::min<int64_t>(pages, FlagValue::kMostInt));
  } else if (flags.block_size) {
    NoteNoEffect(*flags.block_size, "the KV cache is in pages of 16 tokens", notes);
  }
}

void LowerRequests(const FlagValue& requests, Config& config) {
  EngineConfig& engine = *config.mutable_engine();
  const int most = engine.has_max_num_seqs() ? engine.max_num_seqs() : FlagValue::kMostInt;
  engine.set_max_num_seqs(requests.Int(1, most));
}

void CheckHeadless(const FlagValue& headless, const Config& config, Notes& notes) {
  // Or a port would open where none was wanted.
  if (headless.Bool() && config.job().node_rank() == 0) {
    throw Error(headless.source + " needs a --node-rank above 0: rank 0 always serves");
  }
  NoteNoEffect(headless, "rank 0 serves, and no other does", notes);
}

}  // namespace

void DependentFlags::ApplyTo(Config& config, Notes& notes, Refusals& refusals) const {
  refusals.Try([&] { SetReasoningParser(*this, config, notes); });
  refusals.Try([&] { SetKvPages(*this, config, notes); });
  if (active_requests) refusals.Try([&] { LowerRequests(*active_requests, config); });
  if (headless) refusals.Try([&] { CheckHeadless(*headless, config, notes); });
}

}  // namespace outrider
