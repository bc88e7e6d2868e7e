#include "server/text/chat_template/model_files.h"

#include <fmt/core.h>

#include "outrider/error.h"
#include "runtime/checkpoint/files.h"
#include "runtime/checkpoint/json_file.h"
#include "server/text/chat_template/text.h"
#include "server/text/tokenizer/tokenizer_settings.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;
namespace json = boost::json;

std::optional<TemplateSource> ReadTemplateIfPresent(const fs::path& file) {
  if (!IsListed(file)) return {};
  return ReadTemplate(file);
}

const json::string* StringField(const json::value& value, std::string_view key) {
  const json::value* field = value.is_object() ? value.get_object().if_contains(key) : nullptr;
  return field != nullptr ? field->if_string() : nullptr;
}

void AddConfigTemplates(const json::value& field, const fs::path& file, ChatFiles& files) {
  const std::string origin = fmt::format("{}: chat_template", file.string());
  const auto malformed = [&] {
    return Error(origin + " must be a string, or a list of objects with a name and a template");
  };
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

// As in vLLM, a multimodal model's processor writes its chats, and its tokenizer those with tools.
// A model that names no processor may have the file only as a leftover, so there it comes last.
void AddProcessorTemplate(const fs::path& file, const TokenizerSettings& settings,
                          ChatFiles& files) {
  const bool has_processor = settings.Config()["processor_class"].IsSet();
  if ((files.plain && !has_processor) || !IsListed(file)) return;
  const json::value document = ReadJsonObject(file);
  const std::string_view text = JsonField(document, file)["chat_template"].String();
  if (!files.tool_use) files.tool_use = std::move(files.plain);
  files.plain = {std::string(text), fmt::format("{}: chat_template", file.string())};
}

}  // namespace

TemplateSource ReadTemplate(const fs::path& file) {
  std::string text = ReadUtf8File(file);
  if (jinja::Strip(text).empty()) throw Error(fmt::format("{}: is empty", file.string()));
  return {std::move(text), file.string()};
}

ChatFiles ReadChatFiles(const fs::path& model_folder, std::optional<TemplateSource> chosen) {
  const TokenizerSettings settings(model_folder);
  ChatFiles files = {.plain = std::move(chosen), .special_tokens = settings.TextsByRole()};
  if (files.plain) return files;

  const fs::path named = model_folder / "additional_chat_templates";
  files.plain = ReadTemplateIfPresent(named / "default.jinja");
  if (!files.plain) files.plain = ReadTemplateIfPresent(model_folder / "chat_template.jinja");
  if (const JsonField field = settings.Config()["chat_template"]; !files.plain && field.IsSet()) {
    AddConfigTemplates(*field.Value(), model_folder / "tokenizer_config.json", files);
  }
  if (auto tool_use = ReadTemplateIfPresent(named / "tool_use.jinja")) {
    files.tool_use = std::move(tool_use);
  }
  AddProcessorTemplate(model_folder / "chat_template.json", settings, files);
  return files;
}

}  // namespace outrider
