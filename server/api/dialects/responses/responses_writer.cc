#include "server/api/dialects/responses/responses_writer.h"

#include <fmt/core.h>

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include "server/api/dialects/block_writer.h"
#include "server/api/dialects/responses/string_argument.h"
#include "server/text/json.h"

namespace outrider {
namespace {

namespace json = boost::json;

// What differs between the kinds of output item.
struct ItemForm {
  std::string_view type;
  std::string_view id_prefix;
  // Its text streams as "response.EVENT.delta" and "response.EVENT.done", if it has such events.
  std::string_view event;
  // Of its text, in the last of those, and in the item or its part.
  std::string_view key;
  // Whether the text is in a part of the item, whose type is `event`.
  bool has_part = false;
};

constexpr ItemForm kReasoningItem = {"reasoning", "rs_", "reasoning_text", "text", true};
constexpr ItemForm kMessageItem = {"message", "msg_", "output_text", "text", true};
constexpr ItemForm kFunctionItem = {"function_call", "fc_", "function_call_arguments", "arguments"};
constexpr ItemForm kCustomItem = {"custom_tool_call", "ctc_", "custom_tool_call_input", "input"};
constexpr ItemForm kSearchItem = {"tool_search_call", "tsc_", "", "arguments"};

json::value ResponsesErrorCode(const ApiError& error) {
  if (error.GetCause() == ApiError::Cause::kContextIsFull) return "context_length_exceeded";
  if (error.Status() == 401) return "invalid_api_key";
  if (error.Status() == 404 && error.Param() == "model") return "model_not_found";
  return error.Status() >= 500 ? json::value("server_error") : json::value();
}

const char* StatusOf(const AnswerBlock& block) {
  if (block.state == AnswerBlock::State::kOpen) return "in_progress";
  return block.state == AnswerBlock::State::kWhole ? "completed" : "incomplete";
}

json::object FormatPart(const ItemForm& form, const std::string& text) {
  json::object part = {{"type", form.event}, {"text", text}};
  if (&form != &kMessageItem) return part;
  part["annotations"].emplace_array();
  part["logprobs"].emplace_array();
  return part;
}

class ResponsesWriter final : public BlockWriter {
 public:
  ResponsesWriter(ClientTools tools, std::string repeated, ResponseFacts given)
      : BlockWriter(std::move(given)), tools_(std::move(tools)), repeated_(std::move(repeated)) {}

  std::string BeginStream() override {
    TellResponse("response.created", Response("in_progress"));
    return KeepAlive();
  }

  // Codex takes no comment as a sign of life.
  std::string KeepAlive() override {
    TellResponse("response.in_progress", Response("in_progress"));
    return TakeEvents();
  }

  std::string FailStream(const ApiError& error) override {
    json::object response = Response("failed");
    response["error"] = {{"code", error.Status() >= 500 ? "server_error" : "invalid_prompt"},
                         {"message", error.what()}};
    TellResponse("response.failed", response);
    return TakeEvents();
  }

  // It is kept, and sent twice at the start.
  size_t HeldBytes() const override { return BlockWriter::HeldBytes() + 3 * repeated_.size(); }

 private:
  void GiveIds(AnswerBlock& block) override {
    block.id = RandomId(FormOf(block).id_prefix);
    if (block.kind == MessageEvent::Kind::kCall) block.call_id = facts.NewCallId("call_");
  }

  void OnOpen() override {
    const ItemForm& form = FormOf(Blocks().back());
    json::object item = Item(Blocks().back());
    if (form.has_part) item["content"].emplace_array();
    TellItem("response.output_item.added", std::move(item));
    if (form.has_part) TellOfItem("content_part.added", "part", FormatPart(form, ""));
    custom_input_ = {};
  }

  void OnText(const std::string& text) override {
    const ItemForm& form = FormOf(Blocks().back());
    const std::string delta = &form == &kCustomItem ? custom_input_.Push(text) : text;
    if (form.event.empty() || delta.empty()) return;
    TellOfItem(fmt::format("{}.delta", form.event), "delta", json::string(delta));
  }

  void OnClose() override {
    const AnswerBlock& block = Blocks().back();
    const ItemForm& form = FormOf(block);
    if (!form.event.empty())
      TellOfItem(fmt::format("{}.done", form.event), form.key, TextOf(block));
    if (form.has_part) TellOfItem("content_part.done", "part", FormatPart(form, block.text));
    TellItem("response.output_item.done", Item(block));
  }

  void OnEnd() override {
    TellResponse(ReachedLimit() ? "response.incomplete" : "response.completed", Ended());
  }

  std::string FormatWhole() override { return WithMembers(Ended(), repeated_); }

  const ItemForm& FormOf(const AnswerBlock& block) const {
    if (block.kind == MessageEvent::Kind::kReasoning) return kReasoningItem;
    if (block.kind == MessageEvent::Kind::kContent) return kMessageItem;
    const ClientTool::Kind kind = tools_.at(block.name).kind;
    if (kind == ClientTool::Kind::kFunction) return kFunctionItem;
    return kind == ClientTool::Kind::kCustom ? kCustomItem : kSearchItem;
  }

  json::value TextOf(const AnswerBlock& block) const {
    const ItemForm* form = &FormOf(block);
    if (form == &kCustomItem) return json::string(StringArgument().Push(block.text));
    const json::value text = json::string(block.text);
    return form == &kSearchItem ? RoundLongIntegers(ReadArguments(Field(text))) : text;
  }

  json::object Item(const AnswerBlock& block) const {
    const ItemForm& form = FormOf(block);
    json::object item = {{"type", form.type}, {"id", block.id}, {"status", StatusOf(block)}};
    if (&form == &kReasoningItem) item["summary"].emplace_array();
    if (&form == &kMessageItem) item["role"] = "assistant";
    if (form.has_part) {
      item["content"].emplace_array().emplace_back(FormatPart(form, block.text));
      return item;
    }
    const ClientTool& tool = tools_.at(block.name);
    item["call_id"] = block.call_id;
    item[form.key] = TextOf(block);
    if (&form == &kSearchItem) {
      item["execution"] = "client";
    } else {
      item["name"] = tool.name;
    }
    if (!tool.name_space.empty()) item["namespace"] = tool.name_space;
    return item;
  }

  // But for the members that repeat the request.
  json::object Response(std::string_view status) const {
    json::object response = {{"id", facts.id},
                             {"object", "response"},
                             {"created_at", facts.created},
                             {"model", facts.model_name},
                             {"status", status},
                             {"error", nullptr},
                             {"incomplete_details", nullptr},
                             {"usage", nullptr}};
    json::array& output = response["output"].emplace_array();
    for (const AnswerBlock& block : Blocks()) output.emplace_back(Item(block));
    return response;
  }

  json::object Ended() const {
    json::object response = Response(ReachedLimit() ? "incomplete" : "completed");
    if (ReachedLimit())
      response["incomplete_details"] = json::object{{"reason", "max_output_tokens"}};
    const AnswerCounts& counts = Counts();
    response["usage"] = {
        {"input_tokens", facts.PromptTokens()},
        {"input_tokens_details",
         {{"cached_tokens", counts.cached_tokens}, {"cache_write_tokens", 0}}},
        {"output_tokens", counts.tokens},
        {"output_tokens_details", json::object{{"reasoning_tokens", counts.reasoning_tokens}}},
        {"total_tokens", facts.PromptTokens() + counts.tokens},
        {"speculation", FormatSpeculation(counts)}};
    return response;
  }

  json::object NextEvent(std::string_view type) {
    return {{"type", type}, {"sequence_number", events_told_++}};
  }

  void TellResponse(std::string_view type, const json::object& response) {
    Send(type, WithMembers(NextEvent(type), R"("response":)" + WithMembers(response, repeated_)));
  }

  void TellItem(std::string_view type, json::object item) {
    json::object event = NextEvent(type);
    event["output_index"] = Blocks().size() - 1;
    event["item"] = std::move(item);
    Send(type, json::serialize(event));
  }

  void TellOfItem(std::string_view what, std::string_view key, json::value value) {
    const std::string type = fmt::format("response.{}", what);
    json::object event = NextEvent(type);
    event["output_index"] = Blocks().size() - 1;
    event["item_id"] = Blocks().back().id;
    if (FormOf(Blocks().back()).has_part) event["content_index"] = 0;
    if (what.starts_with(kMessageItem.event)) event["logprobs"].emplace_array();
    // Earlier clients require it.
    if (what == "function_call_arguments.done")
      event["name"] = tools_.at(Blocks().back().name).name;
    event[key] = std::move(value);
    Send(type, json::serialize(event));
  }

  const ClientTools tools_;
  const std::string repeated_;
  StringArgument custom_input_;
  int64_t events_told_ = 0;
};

}  // namespace

std::unique_ptr<ResponseWriter> MakeResponsesWriter(ClientTools tools, std::string repeated,
                                                    ResponseFacts facts) {
  return std::make_unique<ResponsesWriter>(std::move(tools), std::move(repeated), std::move(facts));
}

std::string FormatResponsesError(const ApiError& error) {
  json::object details = {
      {"message", error.what()},
      {"type", error.Status() >= 500 ? "server_error" : "invalid_request_error"},
      {"param", nullptr},
      {"code", ResponsesErrorCode(error)}};
  if (!error.Param().empty()) details["param"] = error.Param();
  if (error.GetCause() == ApiError::Cause::kContextIsFull) details["param"] = "input";
  return json::serialize(json::object{{"error", std::move(details)}});
}

}  // namespace outrider
