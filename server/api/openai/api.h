#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "server/api/http/handler.h"
#include "server/api/openai/access.h"
#include "server/api/openai/api_error.h"
#include "server/api/openai/completion_request.h"
#include "server/api/openai/responder.h"
#include "server/text/grammar/compile_queue.h"
#include "server/text/text_model.h"

namespace outrider {

struct ApiOptions {
  // What requests may call the model. At least one; the first is for requests that name none.
  std::vector<std::string> model_names;
  // Its folder or hub name.
  std::string model_root;
  Access access;
};

// The routes of the OpenAI API, and those that vLLM adds. `model` must outlive it.
class Api final : public HttpHandler {
 public:
  Api(ApiOptions options, const TextModel& model, const ResponderContext& context);

  std::optional<HttpRefusal> Screen(const HttpRequest& request) override;
  void Handle(HttpRequest request, const std::shared_ptr<HttpReply>& reply) override;
  void Refuse(const HttpRequest& request, const HttpRefusal& refusal, HttpReply& reply) override;

 private:
  struct Call {
    HttpRequest request;
    std::shared_ptr<HttpReply> reply;
    Clock::time_point arrived;
  };
  // A route does its slow work on any thread, and returns what is left for a task of the reply.
  // Both may throw.
  using Ending = std::function<void()>;
  struct Route;

  static const Route* FindRoute(std::string_view path);
  Ending Prepare(const Route& route, const Call& call);
  void End(const Ending& ending, HttpReply& reply);
  void SendError(const ApiError& error, HttpReply& reply);

  Ending Chat(const Call& call);
  Ending Completions(const Call& call);
  Ending Complete(Endpoint endpoint, const Call& call);
  void CompileAndThen(const std::shared_ptr<CompletionRequest>& completion,
                      const std::shared_ptr<HttpReply>& reply, const Ending& start);
  Ending Tokens(const Call& call);
  Ending Text(const Call& call);
  Ending Models(const Call& call);
  Ending Health(const Call& call);
  Ending Version(const Call& call);
  Ending ShowMetrics(const Call& call);
  std::string ReadModelName(const Field& body) const;

  const ApiOptions options_;
  const TextModel& model_;
  const ResponderContext context_;
  const int64_t started_;
  GrammarCompiler compiler_;
  // Last, since its threads use the rest.
  CompileQueue grammars_;
};

}  // namespace outrider
