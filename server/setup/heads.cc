#include "server/setup/heads.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/json/parse.hpp>

#include "outrider/error.h"
#include "runtime/log/long_task.h"
#include "server/setup/flags/plugin_options.h"
#include "server/setup/flags/speculation_flags.h"

namespace outrider {
namespace {

constexpr int kTestTokens = 40;
// A working head gets well over half, and a wrong one close to none.
constexpr double kLeastAcceptance = 0.2;

bool IsHead(ModelSource& source) {
  const std::vector<std::string> names = source.OpenCheckpoint()->Names();
  if (names.empty()) {  // Dummy weights.
    const boost::json::object config = boost::json::parse(source.ConfigJson()).as_object();
    return config.contains("draft_vocab_size") || config.contains("speculators_model_type");
  }
  return std::ranges::any_of(names, [](const std::string& name) {
    return name.starts_with("fc.") || name.starts_with("model.fc.") ||
           name.starts_with("fusion_fc.") || name.ends_with("hidden_norm.weight");
  });
}

std::vector<TokenId> TestPrompt(const TextModel& text) {
  constexpr std::string_view kQuestion = "Explain how a bicycle works.";
  if (text.chat_template) {
    boost::json::object chat = {{"add_generation_prompt", true}};
    chat["messages"].emplace_array().emplace_back(
        boost::json::object{{"role", "user"}, {"content", kQuestion}});
    try {
      return text.tokenizer.Encode(text.chat_template->Render(chat), false);
    } catch (const Error& error) {
      spdlog::debug("The head's test does without the chat template: {}", error.what());
    }
  }
  return text.tokenizer.Encode(kQuestion, true);
}

}  // namespace

Config RecognizeHeads(Config config, const PluginRegistry& plugins) {
  ModelLibrary models = LibraryFor(config, plugins);
  for (google::protobuf::Any& options : *config.mutable_proposers()) {
    if (!HasType(options, kDraftModel)) continue;
    // So that a mistake in the target is reported before a download.
    models.Open(config.model()).Shape();
    if (IsHead(models.Open(GetModelOption(options)))) options = ConvertOptions(options, kEagle);
  }
  return config;
}

void TestHeads(Assembly& assembly, const TextModel& text) {
  const std::vector<ProposerFacts>& proposers = assembly.Facts().proposers;
  if (std::ranges::none_of(proposers, &ProposerFacts::reads_hidden_states)) return;
  const Request request = {.prompt = TestPrompt(text),
                           .sampling = {.temperature = 0},
                           .seeded = true,
                           .max_tokens = kTestTokens,
                           .stop_tokens = text.end_tokens,
                           .min_tokens = kTestTokens,
                           .fixed_drafts = true};
  if (std::ssize(request.prompt) + kTestTokens > text.context) return;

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
    if (!proposers[i].reads_hidden_states || drafts[i] == 0) continue;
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
