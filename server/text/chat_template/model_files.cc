#include "server/text/chat_template/model_files.h"

#include <fmt/core.h>

#include "outrider/error.h"
#include "runtime/checkpoint/json_file.h"
#include "server/text/chat_template/text.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;
namespace json = boost::json;

// A link to nothing counts, so that a damaged cache is reported instead of passed over.
bool IsPresent(const fs::path& file) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(file, ignored));
}

json::object ReadObjectIfPresent(const fs::path& file) {
  return IsPresent(file) ? ReadJsonObject(file) : json::object();
}

std::optional<TemplateSource> ReadTemplateIfPresent(const fs::path& file) {
  if (!IsPresent(file)) return {};
  return ReadTemplate(file);
}

const json::string* StringField(const json::value& value, std::string_view key) {
  const json::value* field = value.is_object() ? value.get_object().if_contains(key) : nullptr;
  return field != nullptr ? field->if_string() : nullptr;
}

// Flags such as add_bos_token share the suffix, but hold no text.
void AddSpecialTokens(const json::object& object, const fs::path& file, ChatFiles& files) {
  for (const auto& entry : object) {
    const std::string key = entry.key();
    const json::value& value = entry.value();
    if (!key.ends_with("_token") || value.is_null() || value.is_bool()) continue;
    const json::string* text =
        value.is_string() ? value.if_string() : StringField(value, "content");
    if (text == nullptr) {
      throw Error(fmt::format("{}: {} must be a string, or an object with a string as its content",
                              file.string(), key));
    }
    files.special_tokens[key] = *text;
  }
}

void AddConfigTemplates(const json::value& field, const fs::path& file, ChatFiles& files) {
  const std::string origin = fmt::format("{}: chat_template", file.string());
  const auto malformed = [&] {
    return Error(origin + " must be a string, or a list of objects with a name and a template");
  };
  if (field.is_null()) return;
  if (field.is_string()) {
    files.plain = {std::string(field.get_string()), origin};
    return;
  }
  if (!field.is_array()) throw malformed();
  for (const json::value& entry : field.get_array()) {
    const json::string* name = StringField(entry, "name");
    const json::string* text = StringField(entry, "template");
    if (name == nullptr || text == nullptr) throw malformed();
    const TemplateSource source{std::string(*text), fmt::format("{}[{}]", origin, name->c_str())};
    if (*name == "default") files.plain = source;
    if (*name == "tool_use") files.tool_use = source;
  }
  if (!files.plain) throw Error(origin + " lists no template named \"default\"");
}

}  // namespace

TemplateSource ReadTemplate(const fs::path& file) {
  std::string text = ReadUtf8File(file);
  if (jinja::Strip(text).empty()) throw Error(fmt::format("{}: is empty", file.string()));
  return {std::move(text), file.string()};
}

ChatFiles ReadChatFiles(const fs::path& model_folder, std::optional<TemplateSource> chosen) {
  ChatFiles files;
  const fs::path config_file = model_folder / "tokenizer_config.json";
  json::object config = ReadObjectIfPresent(config_file);
  AddSpecialTokens(config, config_file, files);
  // The older file counts, and wins, only beside a config that predates added_tokens_decoder.
  if (!config.contains("added_tokens_decoder")) {
    const fs::path map_file = model_folder / "special_tokens_map.json";
    AddSpecialTokens(ReadObjectIfPresent(map_file), map_file, files);
  }

  if (chosen) {
    files.plain = std::move(chosen);
    return files;
  }
  files.plain = ReadTemplateIfPresent(model_folder / "chat_template.jinja");
  if (files.plain) {
    files.tool_use =
        ReadTemplateIfPresent(model_folder / "additional_chat_templates" / "tool_use.jinja");
  } else {
    AddConfigTemplates(config["chat_template"], config_file, files);
  }
  return files;
}

}  // namespace outrider
