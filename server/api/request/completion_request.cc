#include "server/api/request/completion_request.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/value.hpp>

#include "core/engine/request_validation.h"
#include "server/api/request/api_error.h"
#include "server/api/request/output_fields.h"
#include "server/api/request/request_limits.h"
#include "server/api/request/request_sizes.h"
#include "server/api/request/sampling_fields.h"
#include "server/api/request/unsupported_fields.h"

namespace outrider {
namespace {

StopList ReadStopStrings(const std::optional<Field>& field, const StopList& by_default) {
  if (!field) return by_default;
  std::vector<std::string> stops;
  for (const Field& item :
       field->Json().is_array() ? field->Items(kMaxStopStrings) : std::vector{*field}) {
    std::string stop = item.String();
    if (stop.size() > kMaxStopStringBytes) {
      item.Refuse(fmt::format("may have at most {} bytes", kMaxStopStringBytes));
    }
    // Forms send an empty one for none.
    if (!stop.empty()) stops.push_back(std::move(stop));
  }
  if (stops.empty()) return by_default;
  return std::make_shared<const std::vector<std::string>>(std::move(stops));
}

// For a truncate_prompt_tokens of -1. A limit that would leave no prompt stands for no limit.
int RoomForPrompt(std::optional<int> max_tokens, const TextModel& model) {
  const int answer = std::clamp(max_tokens.value_or(1), 1, model.defaults.max_tokens_cap);
  return model.context - (answer < model.context ? answer : 1);
}

void Truncate(const Field& body, bool chat, int room, std::vector<Prompt>& prompts) {
  const std::string side = body.FindString("truncation_side", kMaxNameBytes).value_or("left");
  if (side != "left" && side != "right") {
    body.Require("truncation_side").Refuse(R"(must be "left" or "right")");
  }
  const std::optional<int> given = body.FindLimit("truncate_prompt_tokens", -1);
  if (!given) return;
  if (*given == 0) body.Require("truncate_prompt_tokens").Refuse("must be -1 or at least 1");
  const int kept = *given == -1 ? room : *given;
  for (Prompt& prompt : prompts) {
    std::vector<TokenId>& tokens = prompt.tokens;
    if (std::ssize(tokens) <= kept) continue;
    const auto first = side == "left" ? tokens.end() - kept : tokens.begin();
    tokens = std::vector(first, first + kept);
    // A chat echoes a message, and not its prompt.
    if (!chat) prompt.echo.reset();
  }
}

void Validate(const CompletionRequest& request, const TextModel& model) {
  CheckTotals(request, model);
  for (const Prompt& prompt : request.prompts) RequireRoomForAnswer(prompt, model);
  try {
    ValidateRequest(request.choices, model.vocabulary, model.context);
  } catch (const InvalidRequest& error) {
    throw ApiError(400, error.what(), std::string(error.Field()));
  }
}

// A call that is required comes before any format for content. With both a format and a free
// choice, the answer is either. With neither, only a strict tool needs a grammar.
std::optional<GrammarSpec> ReadGrammar(const Field& body, const std::optional<Field>& format,
                                       const ToolUse& tools, const CallForm& form) {
  GrammarSpec spec = ReadOutputFields(body, format);
  if (tools.choice == ToolUse::Choice::kRequired || tools.choice == ToolUse::Choice::kNamed) {
    spec = {};
  } else if (!spec.HasContent()) {
    if (std::ranges::none_of(tools.callable, &ToolSchema::strict)) return std::nullopt;
    // Text that is free need not end, but under a grammar it would.
    if (body.BoolOr("ignore_eos", false)) {
      body.Require("ignore_eos").Refuse("cannot go with a strict tool");
    }
    spec.free_text = true;
  }
  if (body.FindInt("min_tokens", 0) > 0) {
    body.Require("min_tokens")
        .Refuse("cannot go with structured output, a strict tool or a required tool call");
  }
  spec.tools = tools.callable;
  for (ToolSchema& tool : spec.tools) {
    if (spec.free_text && !tool.strict) tool.parameters.schema = {{"type", "object"}};
  }
  spec.call_form = &form;
  spec.several_calls = tools.parallel;
  return spec;
}

// Makes the grammar, the decoder and the parser agree on what the answer's text is.
void SetUpMessage(const Field& body, const ThoughtForm& form, CompletionRequest& request) {
  const Thinking thinking = request.prompts.front().thinking;
  MessageOptions& message = request.response.message;
  message.thinking = thinking;
  message.thought_form = &form;
  message.has_grammar = request.answer.has_grammar = request.grammar.has_value();
  // A completion's client gets its text whole, thoughts and all.
  const bool chat = request.response.endpoint == Endpoint::kChat;
  if (chat) {
    request.answer.thinking = thinking;
    request.answer.thought_form = &form;
  }
  const bool parses_thoughts = chat && (thinking != Thinking::kNone || form.is_always_parsed);
  if (request.grammar || message.calls || parses_thoughts) {
    request.answer.decoding.kept = Markers();
  }
  if (!request.grammar) return;
  if (std::ranges::any_of(request.prompts,
                          [&](const Prompt& p) { return p.thinking != thinking; })) {
    body.Require("prompt").Refuse("cannot have a format if only some of its texts begin a thought");
  }
  request.grammar->thinking = thinking;
  request.grammar->thought_form = &form;
  if (request.grammar->free_text) return;
  request.answer.decoding.continues_text = true;
  if (message.calls) message.calls->after_content = false;
}

}  // namespace

CompletionRequest MakeCompletionRequest(Question question, const Field& body,
                                        const TextModel& model) {
  RefuseUnsupportedFields(body);
  const bool chat = question.conversation.has_value();
  const std::optional<int> max_tokens = question.max_tokens;
  const ToolUse no_tools = {.choice = ToolUse::Choice::kNone};
  const ToolUse& tools = chat ? question.conversation->tools : no_tools;
  ResponseOptions& response = question.response;
  response.stream = body.BoolOr("stream", false);
  response.skip_special_tokens =
      body.BoolOr("skip_special_tokens", model.defaults.skip_special_tokens);
  response.include_reasoning = body.BoolOr("include_reasoning", true);
  response.message.calls = tools.ParserOptions(*model.style.call_form);
  response.names_function = tools.choice == ToolUse::Choice::kNamed;

  Request common = {
      .max_tokens = std::clamp(max_tokens.value_or(model.defaults.max_tokens), 1,
                               model.defaults.max_tokens_cap),
      .min_tokens = body.FindInt("min_tokens", 0, max_tokens.value_or(model.context)).value_or(0),
      .top_logprobs = response.logprobs,
      .prompt_logprobs = std::max(response.prompt_logprobs,
                                  !chat && response.echo ? response.logprobs : std::nullopt),
      .cache_salt = body.FindString("cache_salt", kMaxNameBytes).value_or("")};
  std::optional<GrammarSpec> grammar =
      ReadGrammar(body, question.format, tools, *model.style.call_form);
  ReadSamplingFields(body, model, grammar.has_value(), common);
  if (!grammar && !body.Find("min_tokens")) {
    common.min_tokens = std::min(model.defaults.min_tokens, common.max_tokens);
  }

  CompletionRequest result = {
      .grammar = std::move(grammar),
      .answer = {.decoding = {.skip_special_tokens = response.skip_special_tokens,
                              .continues_text =
                                  !chat || body.BoolOr("continue_final_message",
                                                       question.conversation->continues)},
                 .stop_strings = ReadStopStrings(question.stop, model.defaults.stop_strings),
                 .min_tokens = common.min_tokens,
                 .keep_stop = body.BoolOr("include_stop_str_in_output", false),
                 .empty = max_tokens == 0},
      .response = response};
  // Last, so that no fault in a field is found only after a long prompt has been tokenized.
  const PromptLength length =
      body.Find("truncate_prompt_tokens") ? PromptLength::kAny : PromptLength::kMustFit;
  if (chat) {
    result.prompts.push_back(
        ReadChatPrompt(std::move(*question.conversation), body, model, length));
  } else {
    result.prompts = ReadCompletionPrompts(body, model, length);
  }
  Truncate(body, chat, RoomForPrompt(max_tokens, model), result.prompts);
  SetUpMessage(body, *model.style.thought_form, result);
  common.prediction = ReadPrediction(body, model);
  result.choices = {.common = std::move(common), .n = question.n};
  for (Prompt& prompt : result.prompts) {
    result.choices.prompts.push_back(prompt.tokens);
    if (!response.echo) prompt.echo.reset();
  }
  Validate(result, model);
  return result;
}

}  // namespace outrider
