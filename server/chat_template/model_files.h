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

// Follows the order of precedence that ChatTemplate::Load describes. Throws Error, naming the file.
ChatFiles ReadChatFiles(const std::filesystem::path& model_folder,
                        const std::filesystem::path& override_file);

}  // namespace outrider
