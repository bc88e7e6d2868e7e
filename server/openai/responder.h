#pragma once

#include <memory>
#include <string>

#include "server/generation/answer_decoder.h"
#include "server/generation/engine_loop.h"
#include "server/http/handler.h"
#include "server/openai/response_format.h"

namespace outrider {

// Carries one request's answer from the engine to its client, streamed or whole. All its work runs
// in the reply's tasks, so it needs no lock. The loop owns it until the request ends.
class Responder final : public RequestListener, public std::enable_shared_from_this<Responder> {
 public:
  Responder(EngineLoop& loop, std::shared_ptr<HttpReply> reply, AnswerDecoder decoder,
            ResponseFormat format);

  // Submits the request, and cancels it if the client leaves. Call it once, from the handler.
  void Start(Request request);

  void OnProgress(Progress progress) override;
  void OnFailure(const std::string& reason) override;

 private:
  void Advance(const Progress& progress);
  void Fail(const std::string& reason);
  void EndStream();
  void End(std::string_view outcome);

  EngineLoop& loop_;
  const std::shared_ptr<HttpReply> reply_;
  AnswerDecoder decoder_;
  const ResponseFormat format_;
  RequestId id_ = 0;
  // All pieces so far, if the answer is not streamed.
  AnswerPiece whole_;
  bool ended_ = false;
};

}  // namespace outrider
