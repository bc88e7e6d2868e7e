#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace outrider {

struct TemplateSource {
  std::string text;
  std::string name;  // Where the text came from, for errors.
};

// What a model's files say about chats.
struct ChatFiles {
  std::optional<TemplateSource> plain;
  std::optional<TemplateSource> tool_use;
  std::map<std::string, std::string> special_tokens;  // Such as bos_token.
};

// Throws Error, naming the file, if it is unreadable, blank or not UTF-8.
TemplateSource ReadTemplate(const std::filesystem::path& file);

// Follows the order of precedence that ChatTemplate::Load describes; a `chosen` template takes the
// place of the model's. Throws Error, naming the file.
ChatFiles ReadChatFiles(const std::filesystem::path& model_folder,
                        std::optional<TemplateSource> chosen);

}  // namespace outrider
