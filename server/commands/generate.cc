#include <fmt/core.h>
#include <unistd.h>

#include <boost/algorithm/string/trim.hpp>
#include <chrono>
#include <iostream>
#include <limits>

#include "outrider/error.h"
#include "server/api/dialects/openai/chat_request.h"
#include "server/commands/commands.h"
#include "server/commands/printable.h"
#include "server/commands/standard_input.h"
#include "server/commands/standard_output.h"
#include "server/setup/loaded_model.h"

namespace outrider {
namespace {

namespace json = boost::json;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

std::string ReadPrompt(const GenerateOptions& options) {
  if (options.prompt) return *options.prompt;
  if (isatty(STDIN_FILENO) != 0) std::cerr << "Type the prompt, then Ctrl-D:\n";
  std::string prompt;
  while (const std::optional<std::string> line = ReadInputLine()) prompt += *line + '\n';
  boost::trim_if(prompt, [](char byte) { return byte == '\n'; });
  if (prompt.empty()) throw Error("no prompt is given: pass --prompt TEXT, or use standard input");
  return prompt;
}

// The request as the HTTP API would get it, so that both give the same answer.
json::value MakeBody(const Settings& settings) {
  json::object body = settings.request_fields;
  body.emplace("max_tokens", std::numeric_limits<int>::max());
  if (settings.config.engine().has_seed()) body["seed"] = settings.config.engine().seed();
  const std::string prompt = ReadPrompt(settings.generate);
  if (settings.generate.raw) {
    body["prompt"] = prompt;
  } else {
    body["messages"].emplace_array().emplace_back(
        json::object{{"role", "user"}, {"content", prompt}});
  }
  return body;
}

void Print(const std::string& text) {
  static const bool is_terminal = isatty(STDOUT_FILENO) != 0;
  WriteOutput(is_terminal ? Printable(text) : text);
}

struct Timing {
  Seconds to_first_step{};
  Seconds to_end{};
  int64_t first_step_tokens = 0;
};

Timing StreamAnswer(Engine& engine, const Request& request, AnswerDecoder& decoder) {
  const Clock::time_point start = Clock::now();
  Timing timing;
  engine.Add(request);
  while (engine.HasWork()) {
    for (const Progress& progress : engine.Step()) {
      timing.to_end = Clock::now() - start;
      const AnswerPiece piece = progress.tokens.empty() ? AnswerPiece() : decoder.Push(progress);
      if (timing.first_step_tokens == 0) {
        timing.to_first_step = timing.to_end;
        timing.first_step_tokens = decoder.Counts().tokens;
      }
      Print(piece.text);
      if (piece.finish) {
        engine.Cancel(request.id);
      } else if (progress.failure) {
        if (decoder.Counts().tokens > 0) Print("\n");
        throw Error(progress.failure->message);
      }
    }
  }
  Print("\n");
  return timing;
}

std::string Summary(size_t prompt_tokens, const AnswerCounts& counts, const Timing& timing) {
  std::string text = fmt::format("{} prompt tokens in {:.3f} s; {} tokens generated", prompt_tokens,
                                 timing.to_first_step.count(), counts.tokens);
  if (const int64_t decoded = counts.tokens - timing.first_step_tokens; decoded > 0) {
    text += fmt::format(" at {:.1f} tokens/s",
                        decoded / (timing.to_end - timing.to_first_step).count());
  }
  const SpeculationCounts& drafts = counts.speculation;
  if (drafts.drafted_tokens == 0) return text + "; no tokens drafted";
  return text + fmt::format("; {} of {} drafted tokens accepted ({:.0f}%)", drafts.accepted_tokens,
                            drafts.drafted_tokens,
                            100.0 * drafts.accepted_tokens / drafts.drafted_tokens);
}

}  // namespace

void Generate(const Settings& settings, const PluginRegistry& plugins, Job* job) {
  const json::value body = MakeBody(settings);
  LoadedModel model(settings.config, plugins, job);
  const CompletionRequest completion = ReadCompletionRequest(
      settings.generate.raw ? Endpoint::kCompletions : Endpoint::kChat, Field(body), model.text);
  AnswerDecoder decoder(model.text.tokenizer, completion.answer);
  const Request request = completion.choices.Choice(0);
  const Timing timing = StreamAnswer(model.assembly.GetEngine(), request, decoder);
  std::cerr << Summary(request.prompt.size(), decoder.Counts(), timing) << '\n';
}

}  // namespace outrider
