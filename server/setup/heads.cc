#include "server/setup/heads.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "outrider/error.h"
#include "runtime/log/long_task.h"
#include "server/setup/flags/plugin_options.h"
#include "server/setup/flags/speculation_flags.h"
#include "server/setup/own_question.h"

namespace outrider {
namespace {

constexpr int kTestTokens = 40;
// A working head gets well over half, and a wrong one close to none.
constexpr double kLeastAcceptance = 0.2;

// The options types of the proposers that take a draft model's checkpoint for their own kind.
std::vector<std::string> Claimants(const PluginRegistry& plugins, ModelSource& draft,
                                   ModelSource& target) {
  std::vector<std::string> types;
  for (const auto& [type, entry] : plugins.Entries()) {
    const auto* factory = std::get_if<ProposerFactory>(&entry.factory);
    if (factory != nullptr && factory->recognizes != nullptr && HasModelOption(MakeOptions(type)) &&
        factory->recognizes(draft, target)) {
      types.push_back(type);
    }
  }
  return types;
}

// Others may read hidden states too, as to look them up, and need no training to fit.
bool IsHead(const ProposerFacts& proposer) {
  return proposer.reads_hidden_states && proposer.has_weights;
}

std::vector<TokenId> TestPrompt(const TextModel& text) {
  constexpr std::string_view kQuestion = "Explain how a bicycle works.";
  const std::optional<std::string> chat = RenderOwnQuestion(text, kQuestion);
  return chat ? text.tokenizer.Encode(*chat, false) : text.tokenizer.Encode(kQuestion, true);
}

}  // namespace

Config RecognizeHeads(Config config, const PluginRegistry& plugins) {
  ModelLibrary models = LibraryFor(config, plugins);
  for (google::protobuf::Any& options : *config.mutable_proposers()) {
    // Flags for trees and taps, and a head in the target's place, stand for any kind of head.
    const bool is_head = HasType(options, kEagle);
    if (!is_head && !HasType(options, kDraftModel)) continue;
    ModelSource& target = models.Open(config.model());
    // So that a mistake in the target is reported before a download.
    target.Shape();
    ModelSource& draft = models.Open(GetModelOption(options));
    const std::vector<std::string> types = Claimants(plugins, draft, target);
    if (is_head) {
      for (const std::string_view other : {kDFlash, kMtp}) {
        if (std::ranges::count(types, other) > 0) options = ConvertOptions(options, other);
      }
      continue;
    }
    if (types.size() > 1) {
      throw Error(fmt::format("{} is recognized by {}: choose one with --spec-method", draft.Name(),
                              fmt::join(types, " and by ")));
    }
    if (!types.empty()) {
      options = ConvertOptions(options, types.front());
      continue;
    }
    try {
      draft.Shape();
    } catch (const Error& error) {
      throw Error(fmt::format("no proposer recognizes {}, and it cannot be a draft model: {}",
                              draft.Name(), error.what()));
    }
  }
  return config;
}

void TestHeads(Assembly& assembly, const TextModel& text) {
  const std::vector<ProposerFacts>& proposers = assembly.Facts().proposers;
  if (std::ranges::none_of(proposers, IsHead)) return;
  const Request request = {.prompt = TestPrompt(text),
                           .sampling = {.temperature = 0},
                           .seeded = true,
                           .max_tokens = kTestTokens,
                           .stop_tokens = text.end_tokens,
                           .min_tokens = kTestTokens,
                           .fixed_drafts = true,
                           .trial = true,
                           // A proposer may keep no state for it, so nobody must find it cached.
                           .cache_salt = "test of heads"};
  if (!assembly.CanAnswerInFull(request)) return;

  std::vector<int> drafts(proposers.size());
  std::vector<int> hits(proposers.size());
  Engine& engine = assembly.GetEngine();
  const LongTask task("Testing the head");
  engine.Add(request);
  while (engine.HasWork()) {
    for (const Progress& progress : engine.Step()) {
      if (progress.draft.verified == 0) continue;
      ++drafts[progress.draft.proposer];
      if (progress.draft.accepted > 0) ++hits[progress.draft.proposer];
    }
  }
  for (size_t i = 0; i < proposers.size(); ++i) {
    if (!IsHead(proposers[i]) || drafts[i] == 0) continue;
    const std::string result = fmt::format("In a short test, {} of {} drafts by {} began right",
                                           hits[i], drafts[i], proposers[i].name);
    if (hits[i] >= kLeastAcceptance * drafts[i]) {
      spdlog::info("{}", result);
    } else {
      spdlog::warn("{}: the head may be for another model, or tap the wrong layers", result);
    }
  }
}

}  // namespace outrider
