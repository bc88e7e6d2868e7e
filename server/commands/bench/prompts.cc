#include "server/commands/bench/prompts.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/split.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <set>

#include "server/commands/bench/json_records.h"
#include "server/commands/bench/text.h"

namespace outrider::bench {
namespace {

namespace json = boost::json;

constexpr size_t kExcerptCharacters = 200;

std::string_view TextOf(const json::value& object, std::string_view key) {
  const json::value* member = object.is_object() ? object.get_object().if_contains(key) : nullptr;
  if (member == nullptr || !member->is_string()) return "";
  return member->get_string();
}

bool IsBlank(std::string_view text) { return text.find_first_not_of(" \t\n") == text.npos; }

// Narrow, since a plain prompt may well begin with a bracket.
bool OpensAnObject(std::string_view text) {
  std::string start;
  for (const char letter : text.substr(0, 1024)) {
    if (!IsBlank({&letter, 1})) start += letter;
  }
  return start.starts_with("{\"") || start.starts_with("[{\"");
}

bool IsOneArray(std::string_view text) {
  json::error_code ignored;
  return json::parse(text, ignored).is_array();
}

json::object ReadMessage(const json::value& turn) {
  if (!TextOf(turn, "role").empty()) return turn.get_object();
  std::string role = boost::to_lower_copy(boost::trim_copy(std::string(TextOf(turn, "from"))));
  if (role.empty() || !turn.get_object().contains("value")) {
    throw Error(fmt::format(R"(a message needs "role" and "content", or "from" and "value": {})",
                            OneLine(json::serialize(turn), 80)));
  }
  if (role == "human") role = "user";
  if (std::set<std::string>{"gpt", "chatgpt", "bard", "bing", "model"}.contains(role))
    role = "assistant";
  if (!std::set<std::string>{"user", "assistant", "system", "tool"}.contains(role)) {
    throw Error(fmt::format(R"("from" must be human, gpt or system, not "{}")", OneLine(role, 80)));
  }
  json::object message = {{"role", role}, {"content", turn.at("value")}};
  for (const char* key : {"name", "tool_calls", "tool_call_id"}) {
    if (const json::value* member = turn.get_object().if_contains(key)) message[key] = *member;
  }
  return message;
}

// Gives the settings that data sets and clients spell otherwise the names and forms of a request.
void SpellAsRequest(json::object& fields) {
  if (const json::value* extra = fields.if_contains("extra_body"); extra && extra->is_object()) {
    const json::object members = extra->get_object();
    fields.erase("extra_body");
    for (const auto& member : members) fields[member.key()] = member.value();
  }
  if (const json::value* tokens = fields.if_contains("output_tokens")) {
    const json::value count = *tokens;
    fields.erase("output_tokens");
    if (fields["max_tokens"].is_null()) fields["max_tokens"] = count;
  }
  if (json::value* tools = fields.if_contains("tools"); tools && tools->is_string()) {
    json::error_code error;
    *tools = IsBlank(tools->get_string()) ? json::array() : json::parse(tools->get_string(), error);
    if (!tools->is_array()) throw Error(R"("tools" must be a list, or one in JSON text)");
    for (json::value& tool : tools->get_array()) {
      if (!TextOf(tool, "name").empty())
        tool = json::object{{"type", "function"}, {"function", tool}};
    }
  }
  const json::value* temperature = fields.if_contains("temperature");
  if (temperature != nullptr && !temperature->is_null() && !temperature->is_number())
    throw Error(R"("temperature" must be a number)");
}

// Whether a line has what only a chat can take.
bool NeedsChat(const json::object& fields) {
  return std::ranges::any_of(std::array{"system", "tools", "documents", "chat_template_kwargs"},
                             [&](const char* key) {
                               const json::value* value = fields.if_contains(key);
                               return value != nullptr && !value->is_null() && *value != "" &&
                                      *value != json::array() && *value != json::object();
                             });
}

class Reader {
 public:
  explicit Reader(const std::filesystem::path& file) : name_(OneLine(file.filename().string())) {}

  void AddLines(const std::vector<std::string>& lines) {
    for (size_t i = 0; i < lines.size(); ++i) {
      if (!IsBlank(lines[i]))
        prompts_.push_back(BarePrompt(Source(i + 1), boost::trim_copy(lines[i])));
    }
  }

  void AddRecord(int line, json::value record) {
    try {
      Add(Source(line), record);
    } catch (const Error& error) {
      throw LineError(line, error.what());
    }
  }

  std::vector<Prompt> Take() && {
    if (unasked_ > 0) {
      spdlog::warn("{}: left out {} conversations in which the user says nothing", name_, unasked_);
    }
    return std::move(prompts_);
  }

 private:
  std::string Source(size_t line) const { return fmt::format("{}:{}", name_, line); }

  void Add(const std::string& source, json::value& record) {
    if (record.is_string()) return AddQuestion(source, record, {});
    json::object* fields = record.if_object();
    if (fields != nullptr) {
      for (const char* key : {"messages", "prompt", "conversations", "turns"}) {
        if (!fields->contains(key) || fields->at(key).is_null()) fields->erase(key);
      }
      SpellAsRequest(*fields);
      if (fields->contains("messages")) return AddChat(source, "messages", std::move(*fields));
      if (fields->contains("prompt")) return AddCompletions(source, std::move(*fields));
      // What the published sets have beside a question.
      for (const char* key : {"id", "question_id", "category", "reference"}) fields->erase(key);
      if (fields->contains("conversations")) return AddShareGpt(source, std::move(*fields));
      if (fields->contains("turns"))
        return AddQuestion(source, List(*fields, "turns").front(), *fields);
      // As in OpenAI's batch files.
      json::value* body = fields->if_contains("body");
      if (body != nullptr && body->is_object()) return Add(source, *body);
    }
    throw Error(fmt::format(
        R"(expected a string, or an object with "prompt", "messages", "conversations" or "turns": {})",
        OneLine(json::serialize(record), 80)));
  }

  static const json::array& List(const json::object& fields, std::string_view key) {
    const json::array* list = fields.at(key).if_array();
    if (list == nullptr || list->empty()) {
      throw Error(fmt::format("\"{}\" must be a list that is not empty", key));
    }
    return *list;
  }

  void AddQuestion(const std::string& source, const json::value& text, json::object fields) {
    if (!text.is_string() || IsBlank(text.get_string()))
      throw Error("the question must be text that is not empty");
    fields.erase("turns");
    if (NeedsChat(fields)) {
      json::array messages;
      messages.emplace_back(json::object{{"role", "user"}, {"content", text}});
      return AddMessages(source, std::move(messages), std::move(fields));
    }
    fields["prompt"] = text;
    prompts_.push_back({source, std::move(fields), true});
  }

  void AddMessages(const std::string& source, json::array messages, json::object fields) {
    const json::value* system = fields.if_contains("system");
    if (system != nullptr && !system->is_null() && *system != "" &&
        TextOf(messages.front(), "role") != "system") {
      messages.insert(messages.begin(), json::object{{"role", "system"}, {"content", *system}});
    }
    for (const char* key : {"prompt", "conversations", "system"}) fields.erase(key);
    fields["messages"] = std::move(messages);
    prompts_.push_back({source, std::move(fields)});
  }

  // The served model writes the last answer, whatever the file has there.
  static json::array ReadChat(const json::array& turns, const json::object& fields) {
    const json::value* continues = fields.if_contains("continue_final_message");
    const bool keeps_answer = continues != nullptr && *continues == true;
    json::array messages;
    for (const json::value& turn : turns) messages.push_back(ReadMessage(turn));
    while (!keeps_answer && !messages.empty() && TextOf(messages.back(), "role") == "assistant") {
      messages.pop_back();
    }
    return messages;
  }

  void AddChat(const std::string& source, std::string_view key, json::object fields) {
    json::array messages = ReadChat(List(fields, key), fields);
    if (messages.empty()) throw Error("the chat has only the assistant's messages");
    AddMessages(source, std::move(messages), std::move(fields));
  }

  // The published files have many conversations with no question.
  void AddShareGpt(const std::string& source, json::object fields) {
    const json::array* turns = fields.at("conversations").if_array();
    if (turns == nullptr) throw Error("\"conversations\" must be a list");
    json::array messages = ReadChat(*turns, fields);
    if (std::ranges::none_of(messages, [](auto& turn) { return TextOf(turn, "role") == "user"; })) {
      ++unasked_;
      return;
    }
    AddMessages(source, std::move(messages), std::move(fields));
  }

  void AddCompletions(const std::string& source, json::object fields) {
    const json::value prompt = fields.at("prompt");
    json::array batch;
    batch.push_back(prompt);
    if (prompt.is_array()) {
      const json::value& first = List(fields, "prompt").front();
      if (first.is_object()) return AddChat(source, "prompt", std::move(fields));
      if (!first.is_number()) batch = prompt.get_array();
    }
    for (const json::value& one : batch) {
      if (!one.is_array() && (!one.is_string() || one.get_string().empty())) {
        throw Error("\"prompt\" must be text that is not empty, or token ids");
      }
      fields["prompt"] = one;
      if (NeedsChat(fields)) {
        AddQuestion(source, one, fields);
      } else {
        prompts_.push_back({source, fields});
      }
    }
  }

  std::string name_;
  std::vector<Prompt> prompts_;
  int unasked_ = 0;
};

}  // namespace

std::string Prompt::Excerpt() const {
  const json::value* text = fields.if_contains("prompt");
  if (text == nullptr) {
    const json::value& last = fields.at("messages").get_array().back();
    text = last.get_object().contains("content") ? &last.at("content") : &last;
  }
  if (!text->is_string()) return OneLine(json::serialize(*text), kExcerptCharacters);
  return OneLine(text->get_string(), kExcerptCharacters);
}

Prompt BarePrompt(std::string source, std::string_view text) {
  return {std::move(source), {{"prompt", text}}, true};
}

std::vector<Prompt> ReadPrompts(const std::filesystem::path& file) {
  const std::string ending = boost::to_lower_copy(file.extension().string());
  if (std::set<std::string>{".csv", ".tsv", ".xlsx", ".parquet"}.contains(ending)) {
    throw Error(file.string() + ": is a table; save its prompts as plain text or JSON Lines");
  }
  const std::string text = ReadAnyText(file);
  Reader reader(file);
  bool is_json = std::set<std::string>{".json", ".jsonl", ".ndjson"}.contains(ending) ||
                 OpensAnObject(text) || IsOneArray(text);
  if (!is_json) {
    std::vector<std::string> lines;
    boost::split(lines, text, [](char letter) { return letter == '\n'; });
    // So that a stray first line is an error, and does not turn JSON into text.
    const auto filled = std::ssize(lines) - std::ranges::count_if(lines, IsBlank);
    is_json = 2 * std::ranges::count_if(lines, OpensAnObject) > filled;
    if (!is_json) reader.AddLines(lines);
  }
  try {
    if (is_json) VisitJsonRecords(text, std::bind_front(&Reader::AddRecord, &reader));
  } catch (const LineError& error) {
    throw Error(fmt::format("{}, line {}: {}", file.string(), error.line, error.what()));
  }
  std::vector<Prompt> prompts = std::move(reader).Take();
  if (prompts.empty()) throw Error(file.string() + ": holds no prompts");
  return prompts;
}

}  // namespace outrider::bench
