#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "server/generation/engine_loop.h"
#include "server/generation/text_model.h"
#include "server/http/handler.h"
#include "server/openai/completion_request.h"

namespace outrider {

struct ModelNames {
  // What requests may call the model. At least one; the first is for requests that name none.
  std::vector<std::string> served;
  // Its folder or hub name.
  std::string root;
};

// The routes of the OpenAI API. `model` and `loop` must outlive it.
class Api final : public HttpHandler {
 public:
  Api(ModelNames names, const TextModel& model, EngineLoop& loop);

  void Handle(const HttpRequest& request, const std::shared_ptr<HttpReply>& reply) override;
  void Refuse(int status, const std::string& reason, HttpReply& reply) override;

 private:
  void Route(const HttpRequest& request, const std::shared_ptr<HttpReply>& reply);
  void Complete(Endpoint endpoint, const std::string& text,
                const std::shared_ptr<HttpReply>& reply);
  std::string ReadModelName(const Field& body) const;
  void RequireHealth() const;

  const ModelNames names_;
  const TextModel& model_;
  EngineLoop& loop_;
  const int64_t started_;
  // Starts at random, so that ids differ between servers and restarts.
  std::atomic<uint64_t> next_response_id_;
};

}  // namespace outrider
