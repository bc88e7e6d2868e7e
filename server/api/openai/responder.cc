#include "server/api/openai/responder.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <utility>

#include "server/api/http/percent_escape.h"
#include "server/api/openai/request_limits.h"

namespace outrider {

Responder::Responder(const ResponderContext& context, std::shared_ptr<HttpReply> reply,
                     ResponseFormat format)
    : context_(context), reply_(std::move(reply)), format_(std::move(format)) {}

void Responder::Start(std::vector<Request> choices, const AnswerOptions& options,
                      Clock::time_point arrived) {
  const auto per_prompt = static_cast<int>(choices.size() / format_.prompts.size());
  const Clock::time_point now = Clock::now();
  for (const Request& request : choices) {
    const auto index = static_cast<int>(choices_.size());
    const auto length = static_cast<int>(request.prompt.size());
    choices_.push_back({.decoder = AnswerDecoder(format_.model.tokenizer, options),
                        .cursor = {index, index / per_prompt},
                        .timeline = {length, request.max_tokens, arrived, now},
                        .drafts = {request.sampling.temperature, length}});
  }
  first_id_ = context_.loop.Submit(std::move(choices), shared_from_this());
  unended_ = choices_.size();
  reply_->OnLeave([weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->EndAll(Outcome::kAbort, "cancelled");
  });
  if (format_.options.stream) reply_->BeginEvents();
}

void Responder::OnProgress(TimedProgress progress) {
  reply_->Post([self = shared_from_this(), progress = std::move(progress)]() mutable {
    try {
      self->Advance(std::move(progress));
    } catch (const std::exception& error) {
      spdlog::error("Failed to write a response: {}", error.what());
      self->Fail(ApiError(500, error.what()));
    }
  });
}

void Responder::OnFailure(const std::string& reason) {
  reply_->Post([self = shared_from_this(), reason = reason] {
    if (self->unended_ > 0) self->Fail(ApiError(503, reason));
  });
}

void Responder::Advance(TimedProgress progress) {
  Choice& choice = choices_[progress.id - first_id_];
  const std::optional<Failure> failure = progress.failure;
  if (!choice.ended && !progress.tokens.empty()) AddTokens(std::move(progress), choice);
  // A stop string in those tokens ends the answer before its failure.
  if (!choice.ended && failure) FailFor(*failure);
}

void Responder::FailFor(const Failure& failure) {
  spdlog::error("{}: {}", PercentEscape(format_.id), failure.message);
  if (failure.cause == Failure::Cause::kNotFinite) context_.metrics.requests.CountCorrupted();
  Fail(ApiError(500, failure.message));
}

void Responder::AddTokens(TimedProgress progress, Choice& choice) {
  if (!progress.prompt_logprobs.empty()) {
    choice.cursor.prompt_logprobs = std::move(progress.prompt_logprobs);
  }
  AnswerPiece piece = choice.decoder.Push(progress);

  // Before the client hears of it, so that what it then reads at /metrics includes it.
  const auto tokens = static_cast<int>(piece.tokens.size());
  choice.timeline.admitted = progress.admitted;
  if (choice.timeline.tokens == 0) {
    context_.metrics.cache.AddPrompt(choice.timeline.prompt_tokens, progress.cached_tokens);
  }
  context_.metrics.requests.AddTokens(choice.timeline, tokens, progress.time);
  context_.metrics.speculation.AddTokens(choice.drafts, progress.draft, tokens);
  if (piece.finish) {
    EndChoice(choice, piece.finish == FinishReason::kStop ? Outcome::kStop : Outcome::kLength);
  }

  if (format_.options.stream) {
    SendEvent(piece, choice);
  } else {
    held_logprobs_ += std::ssize(piece.logprobs) * (2 + format_.options.logprobs.value_or(0));
    choice.whole.Append(std::move(piece));
    if (held_logprobs_ > kMaxLogprobs) {
      return Fail(
          ApiError(400,
                   fmt::format("the answers have over {} logprobs: stream them, or ask for fewer",
                               kMaxLogprobs),
                   "logprobs"));
    }
  }
  if (unended_ == 0) Finish();
}

void Responder::SendEvent(const AnswerPiece& piece, Choice& choice) {
  const bool is_first = !choice.cursor.begun;
  boost::json::object event = format_.Envelope();
  format_.AddPiece(piece, choice.cursor, event);
  if (format_.options.continuous_usage) {
    event["usage"] = FormatUsage(choice.timeline.prompt_tokens, choice.decoder.Counts());
  }
  const std::string text = boost::json::serialize(event);
  // It may describe a long prompt, and all choices may send theirs in one step.
  if (is_first) reply_->AllowBacklog(text.size());
  reply_->SendEvent(text);
}

void Responder::Finish() {
  int64_t longest = 0;
  for (const Choice& choice : choices_) longest = std::max(longest, choice.timeline.tokens);
  context_.metrics.requests.EndRequest(static_cast<int>(choices_.size() / format_.prompts.size()),
                                       longest);
  Log("finished");

  if (format_.options.stream) {
    if (format_.options.include_usage) reply_->SendEvent(boost::json::serialize(WithUsage()));
    return EndStream();
  }
  if (!format_.options.logprobs && !format_.options.prompt_logprobs)
    return reply_->SendJson(200, FormatWhole());
  // Logprobs can take seconds to write. No task changes the choices once all have ended.
  reply_->Offload([self = shared_from_this()] {
    self->reply_->Post(
        [reply = self->reply_, text = self->FormatWhole()] { reply->SendJson(200, text); });
  });
}

boost::json::object Responder::WithUsage() const {
  boost::json::object response = format_.Envelope();
  response["usage"] = FormatUsage(format_.PromptTokens(), TotalCounts());
  return response;
}

// A choice at a time, since JSON takes ten times the memory as a tree.
std::string Responder::FormatWhole() {
  boost::json::object response = WithUsage();
  std::string text = R"({"choices":[)";
  for (Choice& choice : choices_) {
    format_.AddPiece(std::exchange(choice.whole, {}), choice.cursor, response);
    boost::json::array& added = response["choices"].as_array();
    text += boost::json::serialize(added.front());
    text += &choice == &choices_.back() ? "]," : ",";
    added.clear();
  }
  response.erase("choices");
  text.append(boost::json::serialize(response), 1);
  return text;
}

void Responder::Fail(const ApiError& error) {
  EndAll(Outcome::kError, "failed");
  context_.metrics.requests.CountRefusal(error.Status());
  if (!format_.options.stream) return reply_->SendJson(error.Status(), FormatError(error));
  reply_->SendEvent(FormatError(error));
  EndStream();
}

void Responder::EndStream() {
  reply_->SendEvent("[DONE]");
  reply_->EndEvents();
}

void Responder::EndChoice(Choice& choice, Outcome outcome) {
  choice.ended = true;
  --unended_;
  // The engine knows nothing of stop strings, or of clients that have left.
  context_.loop.Cancel(first_id_ + choice.cursor.index);
  context_.metrics.requests.EndAnswer(choice.timeline, outcome);
  context_.metrics.speculation.EndAnswer(choice.drafts);
}

void Responder::EndAll(Outcome outcome, std::string_view verb) {
  if (unended_ == 0) return;
  for (Choice& choice : choices_) {
    if (!choice.ended) EndChoice(choice, outcome);
  }
  Log(verb);
}

void Responder::Log(std::string_view verb) const {
  if (!context_.log_requests) return;
  const AnswerCounts counts = TotalCounts();
  spdlog::info("{} {}: {} prompt tokens, {} generated, {} of {} drafted tokens accepted",
               PercentEscape(format_.id), verb, format_.PromptTokens(), counts.tokens,
               counts.speculation.accepted_tokens, counts.speculation.drafted_tokens);
}

AnswerCounts Responder::TotalCounts() const {
  AnswerCounts total;
  for (const Choice& choice : choices_) {
    const AnswerCounts& counts = choice.decoder.Counts();
    total.tokens += counts.tokens;
    // A prompt counts once, with its first choice.
    if (choice.cursor.index % (choices_.size() / format_.prompts.size()) == 0) {
      total.cached_tokens += counts.cached_tokens;
    }
    total.reasoning_tokens += counts.reasoning_tokens;
    total.accepted_predictions += counts.accepted_predictions;
    total.rejected_predictions += counts.rejected_predictions;
    total.speculation.steps += counts.speculation.steps;
    total.speculation.drafted_tokens += counts.speculation.drafted_tokens;
    total.speculation.accepted_tokens += counts.speculation.accepted_tokens;
  }
  return total;
}

}  // namespace outrider
