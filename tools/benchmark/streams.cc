#include "tools/benchmark/streams.h"

#include <fmt/core.h>

#include <vector>

#include "outrider/error.h"
#include "outrider/noise.h"
#include "server/commands/bench/client.h"
#include "tools/benchmark/statistics.h"

namespace outrider::benchmark {
namespace {

std::string Prompt(const Streams& load, int request) {
  std::string text;
  for (int i = 0; i < load.prompt_tokens; ++i)
    text += static_cast<char>('a' + RandomBits(request, i) % 26);
  return text;
}

double Rate(const Streams& load, double start) {
  return static_cast<double>(load.requests) * load.answer_tokens / (Now() - start);
}

}  // namespace

StreamTimes StreamThroughEngine(Engine& engine, const Streams& load,
                                const std::function<void(Request&)>& adjust) {
  std::vector<double> sent_at;
  std::vector<double> first_token_at(load.requests);
  const auto send = [&] {
    const std::string prompt = Prompt(load, static_cast<int>(sent_at.size()));
    Request request = {.id = sent_at.size(),
                       .prompt = {prompt.begin(), prompt.end()},
                       .sampling = {.temperature = 0},
                       .max_tokens = load.answer_tokens,
                       .cache_salt = FreshSalt()};
    if (adjust) adjust(request);
    sent_at.push_back(Now());
    engine.Add(std::move(request));
  };
  StreamTimes times;
  const double start = Now();
  while (std::ssize(sent_at) < load.streams) send();
  while (engine.HasWork()) {
    const std::vector<Progress> step = engine.Step();
    const double now = Now();
    for (const Progress& progress : step) {
      if (progress.failure) throw Error(progress.failure->message);
      double& first = first_token_at[progress.id];
      if (first == 0) times.first_token_seconds.push_back((first = now) - sent_at[progress.id]);
      if (!progress.end) continue;
      times.token_seconds.push_back((now - first) / (load.answer_tokens - 1));
      if (std::ssize(sent_at) < load.requests) send();
    }
  }
  times.tokens_per_second = Rate(load, start);
  return times;
}

double StreamThroughHttp(const std::string& url, const Streams& load) {
  std::vector<bench::Call> calls(load.requests, {"/v1/completions"});
  for (int i = 0; i < load.requests; ++i) {
    calls[i].body = fmt::format(
        R"({{"prompt": "{}", "max_tokens": {}, "temperature": 0, "ignore_eos": true,
             "stream": true, "stream_options": {{"include_usage": true}}}})",
        Prompt(load, i), load.answer_tokens);
  }
  const double start = Now();
  const bench::Run run = *bench::Client(url, "", /*timeout_seconds=*/600)
                              .Stream(calls, load.streams, [](int /*ended*/) { return true; });
  for (const bench::Outcome& outcome : run.outcomes) {
    if (outcome.prompt_tokens != load.prompt_tokens || outcome.tokens != load.answer_tokens) {
      throw Error("an answer is not whole: " + outcome.failure);
    }
  }
  return Rate(load, start);
}

}  // namespace outrider::benchmark
