#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/api/engine_loop.h"
#include "server/api/http/handler.h"
#include "server/api/metrics/metrics.h"
#include "server/api/openai/response_format.h"
#include "server/text/answer/answer_decoder.h"

namespace outrider {

// What every Responder uses. It all outlives them.
struct ResponderContext {
  EngineLoop& loop;
  Metrics& metrics;
  bool log_requests = true;
};

// Carries one request's answers from the engine to its client, streamed or whole. All its work runs
// in the reply's tasks, so it needs no lock. The loop owns it until the answers end.
class Responder final : public RequestListener, public std::enable_shared_from_this<Responder> {
 public:
  Responder(const ResponderContext& context, std::shared_ptr<HttpReply> reply,
            ResponseFormat format);

  // Submits the choices, and cancels them if the client leaves. Call it once, in a task of the
  // reply. Throws Unavailable, having sent nothing.
  void Start(std::vector<Request> choices, const AnswerOptions& options, Clock::time_point arrived);

  void OnProgress(TimedProgress progress) override;
  void OnFailure(const std::string& reason) override;

 private:
  struct Choice {
    AnswerDecoder decoder;
    ChoiceCursor cursor;
    AnswerTimeline timeline;
    AnswerDrafts drafts;
    // All pieces so far, if the answer is not streamed.
    AnswerPiece whole;
    bool ended = false;
  };

  void Advance(TimedProgress progress);
  void AddTokens(TimedProgress progress, Choice& choice);
  void FailFor(const Failure& failure);
  void SendEvent(const AnswerPiece& piece, Choice& choice);
  void Finish();
  boost::json::object WithUsage() const;
  std::string FormatWhole();
  void Fail(const ApiError& error);
  void EndStream();
  void EndChoice(Choice& choice, Outcome outcome);
  void EndAll(Outcome outcome, std::string_view verb);
  void Log(std::string_view verb) const;
  AnswerCounts TotalCounts() const;

  const ResponderContext context_;
  const std::shared_ptr<HttpReply> reply_;
  const ResponseFormat format_;
  std::vector<Choice> choices_;
  // Of choices_[0]; the others follow.
  RequestId first_id_ = 0;
  size_t unended_ = 0;
  // In the answers that are not streamed, counted as kMaxLogprobs is.
  int64_t held_logprobs_ = 0;
};

}  // namespace outrider
