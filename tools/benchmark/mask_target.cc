// What grammars add to a step. Both sides verify the same number of rows.
#include <fmt/core.h>
#include <google/protobuf/empty.pb.h>

#include <boost/json/parse.hpp>

#include "outrider/host_proposer.h"
#include "runtime/hub/hub.h"
#include "server/text/grammar/grammar_compiler.h"
#include "tools/benchmark/dummy_server.h"
#include "tools/benchmark/statistics.h"
#include "tools/benchmark/targets.h"

namespace outrider::benchmark {
namespace {

constexpr int kStreams = 32;
constexpr int kSteps = 100;
constexpr int kDepth = 4;

// Long enough that no answer ends.
constexpr std::string_view kSchema = R"({
  "type": "array", "minItems": 100, "items": {"$ref": "#/$defs/order"},
  "$defs": {"order": {
    "type": "object", "required": ["customer", "status", "placed", "lines"],
    "properties": {
      "customer": {"type": "object", "required": ["name"], "properties": {
        "name": {"type": "string"}, "city": {"type": "string", "maxLength": 60}}},
      "status": {"enum": ["pending", "shipped", "cancelled"]},
      "placed": {"type": "string", "format": "date"},
      "note": {"type": ["string", "null"]},
      "lines": {"type": "array", "maxItems": 3, "items": {
        "type": "object", "required": ["product", "count", "gift"],
        "properties": {"product": {"type": "string"}, "gift": {"type": "boolean"},
                       "count": {"type": "integer", "minimum": 1, "maximum": 500}}}}}}}})";

// Drafts what a request with the same seed answered before, so every drafted token needs a mask.
class Replay final : public HostProposer {
 public:
  using Options = google::protobuf::Empty;

  Replay(const Options& /*options*/, const CreateContext& context) : HostProposer(context.device) {}

  using HostProposer::Propose;
  void Propose(const Request& request, std::span<const TokenId> history,
               DraftBuilder& draft) override {
    std::vector<TokenId>& known = answers_[request.sampling.seed];
    if (known.size() < history.size()) known.assign(history.begin(), history.end());
    for (size_t next = history.size(); next < known.size() && draft.Append(known[next], 1);) ++next;
  }

 private:
  std::map<uint64_t, std::vector<TokenId>> answers_;
};

// Pays for finding forced tokens, but drafts none: their rows would be a gain and not a cost.
class WithoutForcedDrafts final : public Constraint {
 public:
  explicit WithoutForcedDrafts(std::shared_ptr<const Constraint> inner)
      : inner_(std::move(inner)) {}

  std::unique_ptr<ConstraintMatcher> Start() const override {
    return std::make_unique<Matcher>(inner_->Start());
  }

 private:
  struct Matcher final : ConstraintMatcher {
    explicit Matcher(std::unique_ptr<ConstraintMatcher> matcher) : inner(std::move(matcher)) {}
    bool Accept(TokenId token) override { return inner->Accept(token); }
    void Undo() override { inner->Undo(); }
    bool FillMask(std::span<uint32_t> mask, const GiveUp& give_up) override {
      return inner->FillMask(mask, give_up);
    }
    std::vector<TokenId> Forced(const GiveUp& give_up) override {
      inner->Forced(give_up);
      return {};
    }

    std::unique_ptr<ConstraintMatcher> inner;
  };

  std::shared_ptr<const Constraint> inner_;
};

// Dummy weights would never close a string. With these, one has about six tokens.
std::vector<TokenBias> ClosingBiases(const Tokenizer& tokenizer) {
  std::vector<TokenBias> biases;
  for (TokenId token = 0; token < tokenizer.Size(); ++token) {
    const std::string_view bytes = tokenizer.TokenBytes(token);
    if (bytes == "\"" || bytes == "\",") biases.push_back({token, 9.5F});
  }
  return biases;
}

// The mean, since a slow mask would hide from the median.
double StepSeconds(const Timing& timing) {
  return timing.tokens_per_step / timing.tokens_per_second;
}

std::vector<Result> Masks(const Setting& setting) {
  if (setting.tokenizer.empty()) throw Error("the target masks needs --tokenizer");
  const Tokenizer tokenizer = Tokenizer::Load(
      LocateModel(setting.tokenizer, "", ModelFiles::kDescription, HubSettingsFromEnvironment()));
  GrammarCompiler compiler(tokenizer, setting.shape.vocabulary, {setting.shape.vocabulary - 1});
  const double start = Now();
  const auto grammar = std::make_shared<WithoutForcedDrafts>(
      compiler.Compile({.json = boost::json::parse(kSchema)}).constraint);
  std::vector<Result> results = {{"masks: seconds to compile a first schema", Now() - start}};

  DummyServer server(setting, VerifyingFields(kDepth + 1), "8b", [](PluginRegistry& plugins) {
    plugins.Add(MakeFactory<Replay>(), "outrider-benchmark");
  });
  const std::vector<TokenBias> biases = ClosingBiases(tokenizer);
  const auto run = [&](bool constrained, int steps) {
    return server.Run({.requests = kStreams, .steps = steps, .adjust = [&](Request& request) {
                         request.sampling = {.seed = 2 * request.id + (constrained ? 1 : 0)};
                         request.seeded = true;
                         request.logit_bias = biases;
                         if (constrained) request.constraint = grammar;
                       }});
  };
  // The first runs have nothing to draft from, and write what the second ones draft.
  for (const auto& [name, steps] :
       {std::pair{"plain", (kSteps + 10) * (kDepth + 1)}, {"4 drafts", kSteps}}) {
    const Timing free = run(false, steps);
    const Timing masked = run(true, steps);
    results.push_back({fmt::format("masks, 32 streams, {}: step / free step", name),
                       StepSeconds(masked) / StepSeconds(free), Goal::AtMost(1.10),
                       fmt::format("{:.2f} and {:.2f} ms a step, of {:.0f} and {:.0f} tokens",
                                   StepSeconds(masked) * 1e3, StepSeconds(free) * 1e3,
                                   masked.tokens_per_step, free.tokens_per_step)});
  }
  return results;
}

}  // namespace

Target MaskTarget() { return {"masks", Masks}; }

}  // namespace outrider::benchmark
