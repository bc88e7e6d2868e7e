#include "server/text/chat_template/chat_template.h"

#include <boost/json/value.hpp>

#include "server/text/chat_template/evaluator.h"
#include "server/text/chat_template/model_files.h"
#include "server/text/chat_template/parser.h"
#include "server/text/json.h"

namespace outrider {
namespace {

jinja::Value FromJson(const boost::json::value& value, int depth = 0) {
  if (depth > jinja::kMaxValueDepth) jinja::Fail("nested more than {} deep", jinja::kMaxValueDepth);
  if (const boost::json::string* digits = IfLongInteger(value)) {
    return jinja::Value(jinja::LongInt{std::string(*digits)});
  }
  switch (value.kind()) {
    case boost::json::kind::null:
      return {};
    case boost::json::kind::bool_:
      return value.get_bool();
    case boost::json::kind::string:
      return std::string(value.get_string());
    case boost::json::kind::array: {
      jinja::List list;
      for (const auto& item : value.get_array()) list.Add(FromJson(item, depth + 1));
      return list;
    }
    case boost::json::kind::object: {
      jinja::Dict dict;
      for (const auto& entry : value.get_object()) {
        dict.Set(std::string(entry.key()), FromJson(entry.value(), depth + 1));
      }
      return dict;
    }
    case boost::json::kind::int64:
      return value.get_int64();
    case boost::json::kind::uint64:
      if (value.get_uint64() <= INT64_MAX) return value.get_uint64();
      return jinja::Value(jinja::LongInt{std::to_string(value.get_uint64())});
    default:
      return value.get_double();
  }
}

}  // namespace

struct ChatTemplate::Parts {
  jinja::Block plain;
  std::string source;
  std::optional<jinja::Block> tool_use;
  jinja::Namespace defaults = {{"add_generation_prompt", false}, {"tools", {}}, {"documents", {}}};
};

std::optional<ChatTemplate> ChatTemplate::Load(const std::filesystem::path& model_folder,
                                               const std::filesystem::path& override_file) {
  std::optional<TemplateSource> chosen;
  if (!override_file.empty()) chosen = ReadTemplate(override_file);
  const ChatFiles files = ReadChatFiles(model_folder, std::move(chosen));
  if (!files.plain) return {};
  return ChatTemplate(files);
}

ChatTemplate ChatTemplate::FromText(const std::filesystem::path& model_folder,
                                    std::string_view source) {
  return ChatTemplate(ReadChatFiles(model_folder, {{std::string(source), "chat template"}}));
}

ChatTemplate::ChatTemplate(std::string_view source, std::string_view name)
    : parts_(
          std::make_shared<const Parts>(Parts{jinja::Parse(source, name), std::string(source)})) {}

ChatTemplate::ChatTemplate(const ChatFiles& files) {
  const TemplateSource& plain = files.plain.value();
  Parts parts{jinja::Parse(plain.text, plain.name), plain.text};
  if (files.tool_use) parts.tool_use = jinja::Parse(files.tool_use->text, files.tool_use->name);
  parts.defaults.insert(files.special_tokens.begin(), files.special_tokens.end());
  parts_ = std::make_shared<const Parts>(std::move(parts));
}

const std::string& ChatTemplate::Source() const { return parts_->source; }

bool ChatTemplate::Quotes(std::string_view word) const {
  return parts_->source.find(fmt::format("'{}'", word)) != std::string::npos ||
         parts_->source.find(fmt::format("\"{}\"", word)) != std::string::npos;
}

std::string ChatTemplate::Render(const boost::json::object& variables) const {
  jinja::Namespace values = parts_->defaults;
  for (const auto& entry : variables) {
    const std::string name = entry.key();
    try {
      values[name] = FromJson(entry.value());
    } catch (const jinja::Fault& fault) {
      throw Error(fmt::format("the chat template cannot take '{}': {}", name, fault.what()));
    }
  }
  const bool uses_tools = parts_->tool_use && !values["tools"].IsNone();
  return jinja::Render(uses_tools ? *parts_->tool_use : parts_->plain, std::move(values));
}

}  // namespace outrider
