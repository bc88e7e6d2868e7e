#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "server/api/dialects/dialect.h"
#include "server/api/http/handler.h"
#include "server/api/request/api_error.h"
#include "server/api/request/completion_request.h"
#include "server/api/routes/access.h"
#include "server/api/routes/model_routes.h"
#include "server/api/routes/responder.h"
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
  // As HttpOptions has it.
  std::string root_path;
  // In the engine's order.
  std::vector<std::string> proposer_names;
};

// The routes of OpenAI's and Anthropic's APIs, those that vLLM adds, and the web page. `model` must
// outlive it.
class Api final : public HttpHandler {
 public:
  Api(ApiOptions options, const TextModel& model, const ResponderContext& context);

  std::optional<HttpRefusal> Screen(const HttpRequest& request) override;
  void Handle(HttpRequest request, const std::shared_ptr<HttpReply>& reply) override;
  void Refuse(const HttpRequest& request, const HttpRefusal& refusal, HttpReply& reply) override;

  // Refuses the requests that wait for a grammar. Safe on any thread.
  void Drain() { grammars_.Close(); }

 private:
  enum class Audience;
  struct Route;
  // What it takes to refuse a request.
  struct Caller {
    // Null for a path that is none.
    const Route* route;
    const Dialect* dialect;
  };
  struct Call {
    Caller caller;
    HttpRequest request;
    std::shared_ptr<HttpReply> reply;
    Clock::time_point arrived;
  };
  // A route does its slow work on any thread, and returns what is left for a task of the reply.
  // Both may throw.
  using Ending = std::function<void()>;

  static const Route* FindRoute(std::string_view path);
  static Caller CallerOf(const HttpRequest& request);
  Ending Prepare(const Call& call);
  void End(const Ending& ending, Caller caller, HttpReply& reply);
  void SendError(const ApiError& error, Caller caller, HttpReply& reply);
  Ending SendJson(const Call& call, std::string json) const;
  std::unique_ptr<MemoryClaim> ClaimPromptMemory(size_t bytes) const;

  Ending Complete(const Call& call);
  void CompileAndThen(const std::shared_ptr<CompletionRequest>& completion, Caller caller,
                      const std::shared_ptr<HttpReply>& reply, const Ending& start,
                      std::stop_token abandoned);
  // For a route that needs no engine.
  template <std::string (*kAnswer)(const Field& body, const TextModel& model)>
  Ending AnswerAtOnce(const Call& call);
  Ending TokenizerInfo(const Call& call);
  Ending Models(const Call& call);
  Ending OneModel(const Call& call);
  Ending Page(const Call& call);
  Ending Health(const Call& call);
  Ending Version(const Call& call);
  Ending ShowMetrics(const Call& call);
  std::string ReadModelName(const Field& body) const;

  const ApiOptions options_;
  const TextModel& model_;
  const ResponderContext context_;
  const ModelCard card_;
  GrammarCompiler compiler_;
  // Last, since its threads use the rest.
  CompileQueue grammars_;
};

}  // namespace outrider
