#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "server/api/dialects/dialect.h"
#include "server/api/engine_loop.h"
#include "server/api/http/handler.h"
#include "server/api/metrics/metrics.h"
#include "server/text/answer/answer_decoder.h"

namespace outrider {

// What every Responder uses. It all outlives them.
struct ResponderContext {
  EngineLoop& loop;
  Metrics& metrics;
  bool log_requests = true;
  // No reply could ever get more of the memory for replies.
  size_t largest_reply = 0;

  // Claims memory for a reply, or throws the ApiError that says why it cannot.
  void Reserve(HttpReply& reply, size_t bytes) const;
};

// Larger JSON takes over a millisecond to read or write, which the streams on its thread would
// feel.
inline constexpr size_t kOffloadBytes = 8 << 10;

// Carries one request's answers from the engine to its client, streamed or whole. All its work runs
// in the reply's tasks, so it needs no lock. The loop owns it until the answers end.
class Responder final : public RequestListener, public std::enable_shared_from_this<Responder> {
 public:
  // It keeps `prompt_claim`. `description_bytes` is the request's DescriptionBytes.
  Responder(const ResponderContext& context, std::shared_ptr<HttpReply> reply,
            const Dialect& dialect, std::unique_ptr<ResponseWriter> writer,
            std::unique_ptr<MemoryClaim> prompt_claim, size_t description_bytes);

  // Submits the choices, and cancels them if the client leaves. Call it once, in a task of the
  // reply. Throws Unavailable or ApiError, having sent nothing.
  void Start(RequestGroup choices, const AnswerOptions& options, Clock::time_point arrived);

  void OnProgress(TimedProgress progress) override;
  void OnFailure(const std::string& reason) override;

 private:
  struct Choice {
    AnswerDecoder decoder;
    int index = 0;
    AnswerTimeline timeline;
    AnswerDrafts drafts;
    // All pieces so far, if the answer is not streamed.
    AnswerPiece whole;
    bool begun = false;
    bool ended = false;
  };

  void Guard(const std::function<void()>& work);
  void CatchUp();
  void Advance(TimedProgress progress);
  void AddTokens(TimedProgress progress, Choice& choice);
  void FailFor(const Failure& failure);
  void Stream(AnswerPiece piece, Choice& choice);
  void SendBurst(const std::string& events);
  void Keep(AnswerPiece piece, Choice& choice);
  void Write(size_t bytes, std::function<std::string()> format,
             std::function<void(std::string)> send);
  void Finish();
  size_t ReplyBytes() const { return description_bytes_ + kept_bytes_ + writer_->HeldBytes(); }
  void Fail(const ApiError& error);
  void EndChoice(Choice& choice, Outcome outcome);
  void EndAll(Outcome outcome, std::string_view verb);
  void Log(std::string_view verb) const;
  AnswerCounts TotalCounts() const;

  const ResponderContext context_;
  const std::shared_ptr<HttpReply> reply_;
  const Dialect& dialect_;
  const std::unique_ptr<ResponseWriter> writer_;
  ResponseFacts& facts_;
  const std::unique_ptr<MemoryClaim> prompt_claim_;
  const size_t description_bytes_;
  std::vector<Choice> choices_;
  // Of choices_[0]; the others follow.
  RequestId first_id_ = 0;
  size_t unended_ = 0;
  // Of the answers that are not streamed.
  size_t kept_tokens_ = 0;
  size_t kept_bytes_ = 0;
  // While a worker writes JSON from the choices, progress waits here.
  bool offloaded_ = false;
  std::deque<TimedProgress> waiting_;
  // Whether the response has ended, or is about to.
  bool done_ = false;
};

}  // namespace outrider
