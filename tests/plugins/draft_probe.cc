// draft_probe CONFIG MAX_TOKENS TOKEN...: gives a greedy answer with the engine that CONFIG, in
// text format, describes. For each draft of its proposer it prints a line of JSON: the text so far,
// the draft, and the logits of the first row of each of its passes, and of all rows.
#include <fmt/format.h>
#include <google/protobuf/text_format.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <iostream>
#include <string>
#include <vector>

#include "server/setup/assembly/assembly.h"

namespace outrider::test {
namespace {

// Stands between the engine and a proposer, and between that and the sampler.
class Spy final : public Proposer, public Sampler {
 public:
  Spy(const ProposerFactory& factory, const google::protobuf::Any& options,
      const CreateContext& context)
      : device_(context.device),
        sampler_(context.sampler),
        inner_(factory.create(options, {context, device_, context.target, *this, context.page_count,
                                        context.spare_pages, context.kv_memory})) {}

  void Observe(const ObservedBatch& batch) override { inner_->Observe(batch); }

  void Propose(const ProposeBatch& batch, const ProposeOutput& out) override {
    logits_.clear();
    rows_.clear();
    inner_->Propose(batch, out);
    if (batch.items[0].request->trial) return;
    Draft draft = {};
    device_.Download(&draft, out.drafts, sizeof(draft));
    device_.Wait();
    const auto nodes = [&](const auto* values) {
      return fmt::to_string(fmt::join(values + 1, values + draft.size, ","));
    };
    fmt::print(R"({{"text": [{}], "tokens": [{}], "parents": [{}], "confidences": [{}], )"
               R"("logits": [{}], "rows": [{}]}})"
               "\n",
               fmt::join(batch.items[0].tokens, ","), nodes(draft.token), nodes(draft.parent),
               nodes(draft.confidence), fmt::join(logits_, ","), fmt::join(rows_, ","));
  }

  void Sample(const Matrix& logits, std::span<const SampleRow> rows, TokenId* tokens,
              RowOdds* odds) override {
    std::vector<float> values(logits.columns);
    for (int row = 0; row < logits.rows; ++row) {
      device_.Download(values.data(), logits.Row<float>(row), values.size() * sizeof(float));
      device_.Wait();
      rows_.push_back(fmt::format(R"("{}")", fmt::join(values, " ")));
      if (row == 0) logits_.push_back(rows_.back());
    }
    sampler_.Sample(logits, rows, tokens, odds);
  }
  void Probabilities(const Matrix& processed, const RowOdds* odds, const Matrix& out) override {
    sampler_.Probabilities(processed, odds, out);
  }
  void Logprobs(const Matrix& logits, std::span<const LogprobQuery> queries,
                TokenLogprobs* out) override {
    sampler_.Logprobs(logits, queries, out);
  }

 private:
  Device& device_;
  Sampler& sampler_;
  std::vector<std::string> logits_;
  std::vector<std::string> rows_;
  std::unique_ptr<Proposer> inner_;
};

void Main(const std::vector<std::string>& arguments) {
  spdlog::set_default_logger(spdlog::stderr_logger_st("probe"));
  PluginRegistry plugins = LoadShippedPlugins();
  Config config;
  if (!google::protobuf::TextFormat::ParseFromString(arguments.at(0), &config)) {
    throw Error("invalid config");
  }
  const google::protobuf::Any options = config.proposers(0);
  const ProposerFactory inner = plugins.Find<ProposerFactory>(options, "proposers");
  plugins.Add(ProposerFactory{"test.Spy",
                              [&](const auto&, const DescribeContext& context) {
                                return inner.describe(options, context);
                              },
                              [&](const auto&, const CreateContext& context) {
                                return std::make_unique<Spy>(inner, options, context);
                              }},
              "the probe");
  config.mutable_proposers(0)->set_type_url("type.googleapis.com/test.Spy");

  config.mutable_scheduler()->set_type_url("type.googleapis.com/outrider.fcfs.FcfsConfig");

  // A bias, even of 0, makes a proposer show its logits to the sampler.
  Request request = {.sampling = {.temperature = 0},
                     .max_tokens = std::stoi(arguments.at(1)),
                     .logit_bias = {{0, 0}}};
  for (size_t i = 2; i < arguments.size(); ++i) request.prompt.push_back(std::stoi(arguments[i]));
  Assembly assembly(config, plugins);
  Engine& engine = assembly.GetEngine();
  engine.Add(request);
  while (engine.HasWork()) engine.Step();
}

}  // namespace
}  // namespace outrider::test

int main(int argc, char** argv) {
  try {
    outrider::test::Main({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
