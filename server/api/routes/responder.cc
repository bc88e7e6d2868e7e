#include "server/api/routes/responder.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <future>
#include <utility>

#include "server/api/http/percent_escape.h"
#include "server/api/request/request_sizes.h"

namespace outrider {
namespace {

// The JSON of a choice with no text.
constexpr size_t kBytesAroundAChoice = 128;

}  // namespace

void ResponderContext::Reserve(HttpReply& reply, size_t bytes) const {
  if (bytes > largest_reply) {
    throw ApiError(400,
                   fmt::format("the reply takes over {} bytes of memory, the most that this "
                               "server's --reply-memory-bytes allows: stream it, or ask for less",
                               largest_reply));
  }
  if (!reply.Reserve(bytes)) {
    throw ApiError(503, "the server's memory for replies is full: try again soon");
  }
}

Responder::Responder(const ResponderContext& context, std::shared_ptr<HttpReply> reply,
                     const Dialect& dialect, std::unique_ptr<ResponseWriter> writer,
                     std::unique_ptr<MemoryClaim> prompt_claim, size_t description_bytes)
    : context_(context),
      reply_(std::move(reply)),
      dialect_(dialect),
      writer_(std::move(writer)),
      facts_(writer_->facts),
      prompt_claim_(std::move(prompt_claim)),
      description_bytes_(description_bytes) {}

void Responder::Start(RequestGroup choices, const AnswerOptions& options,
                      Clock::time_point arrived) {
  context_.Reserve(*reply_, ReplyBytes());
  const Clock::time_point now = Clock::now();
  choices_.reserve(choices.Size());
  for (int index = 0; index < choices.Size(); ++index) {
    const auto length = static_cast<int>(choices.prompts[index / choices.n].size());
    const int max_tokens = std::min(choices.common.max_tokens, facts_.model.context - length);
    choices_.push_back({.decoder = AnswerDecoder(facts_.model.tokenizer, options),
                        .index = index,
                        .timeline = {length, max_tokens, arrived, now},
                        .drafts = {choices.common.sampling.temperature, length}});
  }
  first_id_ = context_.loop.Submit(std::move(choices), shared_from_this());
  unended_ = choices_.size();
  reply_->OnLeave([weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->EndAll(Outcome::kAbort, "cancelled");
  });
  if (!facts_.options.stream) return;
  reply_->BeginEvents();
  SendBurst(writer_->BeginStream());
  reply_->OnSilence([weak = weak_from_this()] {
    const auto self = weak.lock();
    if (self && !self->offloaded_) self->reply_->SendEvents(self->writer_->KeepAlive());
  });
}

void Responder::OnProgress(TimedProgress progress) {
  reply_->Post([self = shared_from_this(), progress = std::move(progress)]() mutable {
    self->waiting_.push_back(std::move(progress));
    self->CatchUp();
  });
}

void Responder::OnFailure(const std::string& reason) {
  reply_->Post([self = shared_from_this(), reason = reason] {
    if (self->unended_ > 0) self->Fail(ApiError(503, reason));
  });
}

void Responder::Guard(const std::function<void()>& work) {
  try {
    work();
  } catch (const ApiError& error) {
    Fail(error);
  } catch (const std::exception& error) {
    spdlog::error("Failed to write a response: {}", error.what());
    Fail(ApiError(500, error.what()));
  }
}

void Responder::CatchUp() {
  Guard([this] {
    while (!offloaded_ && !waiting_.empty()) {
      TimedProgress progress = std::move(waiting_.front());
      waiting_.pop_front();
      Advance(std::move(progress));
    }
    if (!offloaded_ && unended_ == 0 && !std::exchange(done_, true)) Finish();
  });
}

void Responder::Advance(TimedProgress progress) {
  Choice& choice = choices_[progress.id - first_id_];
  if (choice.ended) return;
  if (progress.tokens.empty()) {
    if (progress.failure) FailFor(*progress.failure);
    return;
  }
  // Its tokens come first, and a stop string in them ends the answer before its failure.
  if (progress.failure) waiting_.push_front({{.id = progress.id, .failure = progress.failure}});
  AddTokens(std::move(progress), choice);
}

void Responder::FailFor(const Failure& failure) {
  std::string_view logged = failure.message;
  if (failure.cause == Failure::Cause::kGrammar) logged = logged.substr(0, logged.find(':'));
  spdlog::error("{}: {}", PercentEscape(facts_.id), logged);
  if (failure.cause == Failure::Cause::kNotFinite) context_.metrics.requests.CountCorrupted();
  Fail(ApiError(500, failure.message));
}

void Responder::AddTokens(TimedProgress progress, Choice& choice) {
  if (!progress.prompt_logprobs.empty()) {
    facts_.prompts[choice.index / facts_.n].logprobs = std::move(progress.prompt_logprobs);
  }
  AnswerPiece piece = choice.decoder.Push(progress);

  // Before the client hears of it, so that what it then reads at /metrics includes it.
  const auto tokens = static_cast<int>(piece.tokens.size());
  choice.timeline.admitted = progress.admitted;
  if (choice.timeline.tokens == 0) {
    context_.metrics.cache.AddPrompt(choice.timeline.prompt_tokens, progress.cached_tokens);
  }
  context_.metrics.requests.AddTokens(choice.timeline, tokens, progress.time);
  context_.metrics.speculation.AddTokens(choice.drafts, progress, tokens);
  if (piece.finish) {
    EndChoice(choice, piece.finish == FinishReason::kStop ? Outcome::kStop : Outcome::kLength);
  }

  if (facts_.options.stream) return Stream(std::move(piece), choice);
  Keep(std::move(piece), choice);
}

void Responder::Keep(AnswerPiece piece, Choice& choice) {
  kept_tokens_ += piece.tokens.size();
  if (facts_.options.logprobs) CheckHeldLogprobs(kept_tokens_, *facts_.options.logprobs);
  kept_bytes_ += PieceBytes(piece, facts_.options);
  context_.Reserve(*reply_, ReplyBytes());
  choice.whole.Append(std::move(piece));
}

void Responder::Stream(AnswerPiece piece, Choice& choice) {
  if (std::exchange(choice.begun, true)) {
    reply_->SendEvents(writer_->Stream(choice.index, piece, choice.decoder.Counts()));
    if (writer_->HeldBytes() > 0) context_.Reserve(*reply_, ReplyBytes());
    return;
  }
  // It may describe a long prompt, and all choices may send theirs in one step.
  Write(
      description_bytes_ / choices_.size(),
      [this, &choice, piece = std::move(piece)] {
        return writer_->Stream(choice.index, piece, choice.decoder.Counts());
      },
      std::bind_front(&Responder::SendBurst, this));
}

void Responder::SendBurst(const std::string& events) {
  reply_->AllowBacklog(events.size());
  reply_->SendEvents(events);
}

// `format` makes about `bytes` of JSON, on a worker if that is much.
void Responder::Write(size_t bytes, std::function<std::string()> format,
                      std::function<void(std::string)> send) {
  if (bytes <= kOffloadBytes) return send(format());
  offloaded_ = true;
  std::packaged_task<std::string()> work(std::move(format));
  reply_->Offload(bytes, [self = shared_from_this(), send = std::move(send),
                          task = std::make_shared<decltype(work)>(std::move(work))] {
    (*task)();
    self->reply_->Post([self, send, task] {
      self->offloaded_ = false;
      self->Guard([&] { send(task->get_future().get()); });
      self->CatchUp();
    });
  });
}

void Responder::Finish() {
  int64_t longest = 0;
  for (const Choice& choice : choices_) longest = std::max(longest, choice.timeline.tokens);
  context_.metrics.requests.EndRequest(facts_.n, longest);
  Log("finished");

  if (facts_.options.stream) {
    return Write(
        writer_->HeldBytes(), [this] { return writer_->EndStream(TotalCounts()); },
        [this](const std::string& events) {
          SendBurst(events);
          reply_->EndEvents();
        });
  }
  Write(
      ReplyBytes() + choices_.size() * kBytesAroundAChoice,
      [this] {
        std::vector<AnswerPiece> answers;
        answers.reserve(choices_.size());
        for (Choice& choice : choices_) answers.push_back(std::move(choice.whole));
        return writer_->Whole(std::move(answers), TotalCounts());
      },
      [this](std::string text) { reply_->SendJson(200, std::move(text)); });
}

void Responder::Fail(const ApiError& error) {
  EndAll(Outcome::kError, fmt::format("failed with {}", error.Status()));
  context_.metrics.requests.CountRefusal(error.Status());
  if (!facts_.options.stream) return reply_->SendJson(error.Status(), dialect_.format_error(error));
  reply_->SendEvents(writer_->FailStream(error));
  reply_->EndEvents();
}

void Responder::EndChoice(Choice& choice, Outcome outcome) {
  choice.ended = true;
  --unended_;
  // The engine knows nothing of stop strings, or of clients that have left.
  context_.loop.Cancel(first_id_ + choice.index);
  context_.metrics.requests.EndAnswer(choice.timeline, outcome);
  context_.metrics.speculation.EndAnswer(choice.drafts);
}

void Responder::EndAll(Outcome outcome, std::string_view verb) {
  if (std::exchange(done_, true)) return;
  for (Choice& choice : choices_) {
    if (!choice.ended) EndChoice(choice, outcome);
  }
  Log(verb);
}

void Responder::Log(std::string_view verb) const {
  if (!context_.log_requests) return;
  const AnswerCounts counts = TotalCounts();
  spdlog::info("{} {}: {} prompt tokens, {} generated, {} of {} drafted tokens accepted",
               PercentEscape(facts_.id), verb, facts_.PromptTokens(), counts.tokens,
               counts.speculation.accepted_tokens, counts.speculation.drafted_tokens);
}

AnswerCounts Responder::TotalCounts() const {
  AnswerCounts total;
  for (const Choice& choice : choices_) {
    const AnswerCounts& counts = choice.decoder.Counts();
    total.tokens += counts.tokens;
    // A prompt counts once, with its first choice.
    if (choice.index % facts_.n == 0) {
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
