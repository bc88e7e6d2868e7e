#include "server/setup/warm_start.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "runtime/log/long_task.h"
#include "server/setup/own_question.h"

namespace outrider {
namespace {

// A question and most of an answer.
constexpr int kChatTokens = 256;
// More would teach little.
constexpr int64_t kMostTokens = 400'000;

// A chat model that is left at the start of a user's turn writes a question, and then its answer.
std::vector<TokenId> ChatOpening(const TextModel& text) {
  constexpr std::string_view kMark = "QUESTIONMARK";
  const std::string chat = RenderOwnQuestion(text, kMark).value_or("");
  const std::string opening = chat.substr(0, chat.find(kMark));
  return opening.empty() ? text.tokenizer.Encode("The", true)
                         : text.tokenizer.Encode(opening, false);
}

}  // namespace

void WarmStart(Assembly& assembly, const TextModel& text) {
  const EngineFacts& facts = assembly.Facts();
  double seconds = 0;
  for (const ProposerFacts& proposer : facts.proposers)
    seconds = std::max(seconds, proposer.warm_start_seconds);
  if (seconds == 0) return;
  Request request = {.prompt = ChatOpening(text),
                     .seeded = true,
                     .max_tokens = kChatTokens,
                     .max_draft_tokens = 0,
                     .cache_salt = "warm start",
                     .warm_start = true};
  const int length = static_cast<int>(request.prompt.size()) + kChatTokens;
  if (!assembly.CanAnswerInFull(request)) return;
  // So that none is preempted, even with a proposer's loans.
  const int streams = std::clamp(facts.pages / 2 / PagesFor(length), 1, facts.limits.pass.requests);

  const LongTask task("Sampling the model's own text");
  Engine& engine = assembly.GetEngine();
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  std::set<RequestId> running;
  int64_t tokens = 0;
  while (std::chrono::steady_clock::now() < end && tokens < kMostTokens) {
    for (; std::ssize(running) < streams; request.sampling.seed = ++request.id) {
      running.insert(request.id);
      engine.Add(request);
    }
    for (const Progress& progress : engine.Step()) {
      tokens += std::ssize(progress.tokens);
      if (progress.end || progress.failure) running.erase(progress.id);
    }
  }
  for (const RequestId id : running) engine.Cancel(id);
  spdlog::info("The proposers start warm, from {} tokens that the model wrote", tokens);
}

}  // namespace outrider
