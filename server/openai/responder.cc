#include "server/openai/responder.h"

#include <spdlog/spdlog.h>

#include <utility>

namespace outrider {

Responder::Responder(EngineLoop& loop, std::shared_ptr<HttpReply> reply, AnswerDecoder decoder,
                     ResponseFormat format)
    : loop_(loop),
      reply_(std::move(reply)),
      decoder_(std::move(decoder)),
      format_(std::move(format)) {}

void Responder::Start(Request request) {
  id_ = loop_.Submit(std::move(request), shared_from_this());
  reply_->OnLeave([weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->End("cancelled");
  });
  if (format_.options.stream) reply_->BeginEvents();
}

void Responder::OnProgress(Progress progress) {
  reply_->Post([self = shared_from_this(), progress = std::move(progress)] {
    if (!self->ended_) self->Advance(progress);
  });
}

void Responder::OnFailure(const std::string& reason) {
  reply_->Post([self = shared_from_this(), reason = reason] {
    if (!self->ended_) self->Fail(reason);
  });
}

void Responder::Advance(const Progress& progress) {
  const bool first = decoder_.Counts().tokens == 0;
  const AnswerPiece piece = decoder_.Push(progress);
  const AnswerCounts& counts = decoder_.Counts();
  if (format_.options.stream) {
    reply_->SendEvent(format_.Event(piece, counts, first));
  } else {
    whole_.text += piece.text;
    whole_.tokens.insert(whole_.tokens.end(), piece.tokens.begin(), piece.tokens.end());
    whole_.finish = piece.finish;
  }
  if (!piece.finish) return;

  End("finished");
  if (!format_.options.stream) return reply_->Send(200, format_.Whole(whole_, counts));
  if (format_.options.include_usage) reply_->SendEvent(format_.UsageEvent(counts));
  EndStream();
}

void Responder::Fail(const std::string& reason) {
  End("failed");
  const ApiError error(503, reason);
  if (!format_.options.stream) return reply_->Send(error.Status(), FormatError(error));
  reply_->SendEvent(FormatError(error));
  EndStream();
}

void Responder::EndStream() {
  reply_->SendEvent("[DONE]");
  reply_->EndEvents();
}

void Responder::End(std::string_view outcome) {
  ended_ = true;
  // The engine knows nothing of stop strings, or of clients that have left.
  loop_.Cancel(id_);
  const AnswerCounts& counts = decoder_.Counts();
  spdlog::info("{} {}: {} prompt tokens, {} generated, {} of {} drafted tokens accepted",
               format_.id, outcome, format_.prompt.size(), counts.tokens,
               counts.speculation.accepted_tokens, counts.speculation.drafted_tokens);
}

}  // namespace outrider
