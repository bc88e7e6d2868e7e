#include "server/commands/check/conformance.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/json/serialize.hpp>

#include "core/engine/draft_tree.h"
#include "outrider/error.h"
#include "server/commands/check/crash_report.h"
#include "server/setup/warm_start.h"

namespace outrider::check {
namespace {

constexpr int kAnswerTokens = 32;
// Below it, drafts cost more than they give on any card.
constexpr double kLeastAcceptance = 0.05;

// Open text, a copy and code. Each is over two pages long, so that it can be found cached.
constexpr std::string_view kPrompts[kMostTogether] = {
    "A bicycle is a vehicle with two wheels, one behind the other, which its rider drives by "
    "pushing on two pedals. It is cheap, it is quiet, and in a city it is often the",
    "ant, bee, cat, dog, eel, fox, gnu, hen, ibis, jay, kiwi\n"
    "ant, bee, cat, dog, eel, fox, gnu, hen, ibis, jay, kiwi\nant, bee,",
    "def area(width, height):\n    return width * height\n\n\n"
    "def volume(width, height, depth):\n    return width * height * depth\n\n\ndef"};

// By prompt.
struct Run {
  std::vector<std::vector<TokenId>> answers = std::vector<std::vector<TokenId>>(kMostTogether);
  std::map<DraftPlace, Draft> drafts;
  std::array<int, kMostTogether> preempt_lengths = {};
  std::map<int, SpeculationCounts> by_proposer;
  int64_t cached_tokens = 0;
  // Of the steps that decode one request.
  int steps = 0;
  int64_t tokens = 0;
  double seconds = 0;
};

class Suite {
 public:
  Suite(Assembly& assembly, const TextModel& text, Script& script, Conduct& conduct,
        std::ostream& out)
      : assembly_(assembly),
        engine_(assembly.GetEngine()),
        text_(text),
        script_(script),
        conduct_(conduct),
        out_(out) {
    int pages = 0;
    for (const std::string_view prompt : kPrompts) {
      const std::vector<TokenId>& tokens =
          prompts_.emplace_back(text.tokenizer.Encode(prompt, true));
      const int length = static_cast<int>(tokens.size()) + kAnswerTokens;
      pages += PagesFor(length + kMaxDraftNodes);
      if (length > text.context)
        throw Error(fmt::format("check needs a context of {} tokens", length));
    }
    const EngineFacts& facts = assembly.Facts();
    if (facts.pages < 2 * pages || facts.limits.pass.requests < kMostTogether ||
        facts.limits.pass.rows < 16) {
      throw Error(
          fmt::format("check needs {} KV pages, {} requests at once and 16 tokens in a step",
                      2 * pages, kMostTogether));
    }
  }

  bool RunAll() {
    const int free_pages = engine_.Stats().free_pages;
    engine_.SuspendProposers(true);
    plain_ = Answer({}, "plain", {.max_draft_tokens = 0});
    engine_.SuspendProposers(false);
    Begin("Offers drafts");
    WarmStart(assembly_, text_);
    const Run untaught = Answer({}, "first");
    first_ = Learns() ? AnswerAgain({}, "first") : untaught;
    CompareAnswers(first_);
    const bool offered =
        std::ranges::any_of(first_.drafts, [](const auto& entry) { return entry.second.size > 1; });
    Judge(offered ? "" : "it offered none, so there is nothing to compare");

    // First, since what these would find is in every later situation too.
    TestIsolation(untaught);
    const Run verified = TestSituations();

    Say("Same output as plain decoding", wrong_output_);
    const int64_t faults = engine_.Stats().proposer_faults;
    Say("Valid trees, and no exceptions",
        faults == 0 ? ""
                    : fmt::format("{} drafts were cut or lost; the log has the causes", faults));
    const int leaked = free_pages - engine_.Stats().free_pages;
    Say("No leaked pages", leaked == 0 ? "" : fmt::format("{} are still held", leaked));
    Say("No device memory allocated in a step",
        engine_.LateAllocations() == 0 ? "" : "allocate in the constructor");
    Say("No more device memory than declared", conduct_.overdrew);
    Say("No wait in a step", conduct_.waited);
    ReportSpeed(verified);
    return passed_;
  }

 private:
  bool Any(bool ProposerFacts::* trait) const {
    return std::ranges::any_of(assembly_.Facts().proposers, trait);
  }

  bool Learns() const { return Any(&ProposerFacts::learns_across_requests); }

  void TestIsolation(const Run& untaught) {
    Begin("Same drafts whatever other salts have asked");
    Run later = Answer({}, "later");
    // The others follow the same request in their slot as they did then.
    Run after_the_same = later;
    std::erase_if(after_the_same.drafts, [](const auto& entry) { return entry.first.first == 0; });
    Compare(after_the_same, untaught, "what it learns must be kept by Request::cache_salt");

    Begin("Same drafts in a slot that another request has used");
    Compare(Learns() ? Play({}, "again") : later, first_,
            "Begin must reset all that is kept for a slot");

    Begin("No download read early");
    if (!conduct_.downloads) return Judge("");
    conduct_.spoils_downloads = true;
    const Run spoilt = Play({}, "spoilt");
    conduct_.spoils_downloads = false;
    Compare(spoilt, first_, "a download has arrived only when Proposer::Downloaded is called");
  }

  // Returns the run whose drafts were verified. What a proposer has learned may depend on the
  // situation, so there it is held to its drafts in the same one, alone or among others.
  Run TestSituations() {
    const bool recycles = Any(&ProposerFacts::reads_top_tokens);
    const auto expected = [&](Staging staging, const std::string& salt) {
      staging.together = kMostTogether;
      return recycles ? Play(staging, salt + " together") : first_;
    };
    Begin("Same drafts after accepted and rejected drafts");
    Run verified = Play({.verifies = true}, "verified");
    Compare(verified, expected({.verifies = true}, "verified"),
            "state must follow the tokens, and not the last draft");
    Begin("Same drafts in a batch");
    Compare(Play({.together = kMostTogether, .verifies = !recycles}, "batch"), first_,
            "state must be kept by slot or by page, and not by place in the batch");
    Begin("Same drafts after a prompt in chunks");
    Compare(Play({.chunk = 7}, "chunks"), first_,
            "Observe and catching up get a prompt in any number of parts");
    Begin("Same drafts after a pause");
    Compare(Play({.pauses = true}, "pauses"), expected({.pauses = true}, "pauses"),
            "Propose is not called at every step");

    Begin("Same drafts after a prefix hit");
    Answer({}, "cached");
    if (const Run cached = Answer({}, "cached"); cached.cached_tokens > 0) {
      Compare(cached, first_,
              "Observe never sees a cached prefix, so its state must lie in its pages");
    } else {
      out_ << "skipped  " << test_ << ": the allocator found nothing cached\n";
    }
    // After that, since a request that comes back finds its prefix cached.
    Begin("Same drafts after preemption");
    const Run preempted = Play({.together = kMostTogether, .preempt_at = 9}, "preempted");
    const bool learns = recycles || Learns();
    Compare(
        preempted,
        learns ? Play({.preempt_lengths = preempted.preempt_lengths}, "preempted alone") : first_,
        "a request comes back to Begin, in any slot, with its answer so far");
    return verified;
  }

  // A proposer that learns across requests first gets something to learn.
  Run Play(const Staging& staging, const std::string& salt) {
    if (!Learns()) return Answer(staging, salt);
    Answer({}, salt);
    return AnswerAgain(staging, salt);
  }

  // A prompt that is scored takes no prefix hit from the earlier answer.
  Run AnswerAgain(const Staging& staging, const std::string& salt) {
    return Answer(staging, salt, {.prompt_logprobs = 0});
  }

  // The first prompt is sampled, and the others are greedy. Each has a salt of its own, so that
  // their order cannot matter.
  Run Answer(const Staging& staging, const std::string& salt, Request request = {}) {
    script_ = {staging};
    request.seeded = true;
    request.max_tokens = kAnswerTokens;
    for (size_t i = 0; i < prompts_.size(); ++i) {
      request.id = next_id_++;
      request.prompt = prompts_[i];
      request.sampling = {.temperature = i == 0 ? 0.7F : 0, .seed = 1};
      request.cache_salt = fmt::format("{} {}", salt, i);
      engine_.Add(request);
    }
    Run run;
    while (engine_.HasWork()) {
      for (const Progress& progress : engine_.Step())
        Record(progress, run.answers[PromptOf(progress.id)], run);
    }
    run.drafts = script_.drafts;
    run.preempt_lengths = script_.preempt_lengths;
    return run;
  }

  void Record(const Progress& progress, std::vector<TokenId>& answer, Run& run) const {
    if (progress.failure) throw Error(progress.failure->message);
    if (answer.empty()) {
      run.cached_tokens += progress.cached_tokens;
    } else {
      ++run.steps;
      run.tokens += std::ssize(progress.tokens);
      run.seconds += engine_.LastStep().times.seconds;
    }
    answer.insert(answer.end(), progress.tokens.begin(), progress.tokens.end());
    if (progress.draft.verified == 0) return;
    SpeculationCounts& counts = run.by_proposer[progress.draft.proposer];
    ++counts.steps;
    counts.drafted_tokens += progress.draft.verified;
    counts.accepted_tokens += progress.draft.accepted;
  }

  void Begin(std::string test) { NameTest(test_ = std::move(test)); }
  void Judge(const std::string& fault) { Say(test_, fault); }

  void CompareAnswers(const Run& run) {
    if (!wrong_output_.empty() || run.answers == plain_.answers) return;
    wrong_output_ = fmt::format(
        "it differs in \"{}\", so something wrote to the target's memory or to the request", test_);
  }

  void Compare(const Run& run, const Run& reference, std::string_view advice) {
    CompareAnswers(run);
    int compared = 0;
    for (const auto& [place, draft] : run.drafts) {
      const auto expected = reference.drafts.find(place);
      if (expected == reference.drafts.end()) continue;
      ++compared;
      if (SameGuesses(draft, expected->second)) continue;
      return Judge(fmt::format(
          "for prompt {} at {} tokens it drafted {}, but another time {}. Note that {}",
          place.first + 1, place.second, Spell(draft), Spell(expected->second), advice));
    }
    Judge(compared > 0 ? "" : "it was never asked for one");
  }

  std::string Spell(const Draft& draft) const {
    if (draft.size == 1) return "nothing";
    const std::string text =
        text_.tokenizer.Decode({draft.token + 1, draft.token + draft.size}, false);
    return fmt::format("{} (confidence {:.7})", boost::json::serialize(boost::json::string(text)),
                       draft.confidence[draft.size - 1]);
  }

  void Say(std::string_view what, const std::string& fault) {
    passed_ &= fault.empty();
    out_ << (fault.empty() ? fmt::format("passed   {}\n", what)
                           : fmt::format("FAILED   {}: {}\n", what, fault))
         << std::flush;
  }

  void ReportSpeed(const Run& run) {
    out_ << fmt::format(
        "\nA step takes {:.3g} ms for {:.2f} tokens, against {:.3g} ms for one without drafts.\n",
        run.seconds / run.steps * 1e3, static_cast<double>(run.tokens) / run.steps,
        plain_.seconds / plain_.steps * 1e3);
    for (const auto& [index, counts] : run.by_proposer) {
      const std::string& name = assembly_.Facts().proposers[index].name;
      out_ << fmt::format("{}: {} of {} drafted tokens were accepted, in {} drafts.\n", name,
                          counts.accepted_tokens, counts.drafted_tokens, counts.steps);
      // For each draft, since a tree has many tokens that cannot all be accepted.
      const int64_t most = std::min<int64_t>(counts.drafted_tokens,
                                             counts.steps * assembly_.Facts().limits.draft_depth);
      if (static_cast<double>(counts.accepted_tokens) >=
          kLeastAcceptance * static_cast<double>(most))
        continue;
      out_ << fmt::format(
          "Warning: the target accepts almost nothing from {}. Was it made for this model?\n",
          name);
    }
  }

  Assembly& assembly_;
  Engine& engine_;
  const TextModel& text_;
  Script& script_;
  Conduct& conduct_;
  std::string test_;
  std::ostream& out_;
  std::vector<std::vector<TokenId>> prompts_;
  RequestId next_id_ = 0;
  // With no proposer, and with the drafts that all others must equal.
  Run plain_;
  Run first_;
  std::string wrong_output_;
  bool passed_ = true;
};

}  // namespace

bool RunConformance(Assembly& assembly, const TextModel& text, Script& script, Conduct& conduct,
                    std::ostream& out) {
  return Suite(assembly, text, script, conduct, out).RunAll();
}

}  // namespace outrider::check
