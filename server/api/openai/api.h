#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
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
  // For all requests that run or wait. See PromptBytes.
  MemoryBudget prompt_memory{size_t{1} << 30};
};

// The routes of the OpenAI API, and those that vLLM adds. `model` must outlive it.
class Api final : public HttpHandler {
 public:
  Api(ApiOptions options, const TextModel& model, const ResponderContext& context);

  std::optional<HttpRefusal> Screen(const HttpRequest& request) override;
  void Handle(HttpRequest request, const std::shared_ptr<HttpReply>& reply) override;
  void Refuse(const HttpRequest& request, const HttpRefusal& refusal, HttpReply& reply) override;

  // Refuses the requests that wait for a grammar. Safe on any thread.
  void Drain() { grammars_.Close(); }

 private:
  struct Route;
  struct Call {
    const Route& route;
    HttpRequest request;
    std::shared_ptr<HttpReply> reply;
    Clock::time_point arrived;
  };
  // A route does its slow work on any thread, and returns what is left for a task of the reply.
  // Both may throw.
  using Ending = std::function<void()>;

  static const Route* FindRoute(std::string_view path);
  Ending Prepare(const Call& call);
  void End(const Ending& ending, const Route& route, HttpReply& reply);
  // `route` is null for a path that is none.
  void SendError(const ApiError& error, const Route* route, HttpReply& reply);
  Ending SendJson(const Call& call, std::string json) const;
  std::unique_ptr<MemoryClaim> ClaimPromptMemory(size_t bytes) const;

  Ending Chat(const Call& call);
  Ending Completions(const Call& call);
  Ending Complete(Endpoint endpoint, const Call& call);
  void CompileAndThen(const std::shared_ptr<CompletionRequest>& completion, const Route& route,
                      const std::shared_ptr<HttpReply>& reply, const Ending& start,
                      std::stop_token abandoned);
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
