#pragma once

#include <boost/json/object.hpp>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace outrider {

struct ChatFiles;

// A model's Jinja chat template, rendered as transformers' apply_chat_template renders it.
// Immutable, cheap to copy or move, and safe to render from many threads at once.
class ChatTemplate {
 public:
  // Takes the template from `override_file` if one is named, else from the folder's
  // chat_template.jinja, else from its tokenizer_config.json, else from its chat_template.json,
  // which comes first for a model with a processor; nothing if the model has none. A model's
  // template named "tool_use" serves the chats that have tools. The model's special tokens, such as
  // bos_token, become variables. Throws Error, naming the file and the fault's line.
  static std::optional<ChatTemplate> Load(const std::filesystem::path& model_folder,
                                          const std::filesystem::path& override_file = {});

  // As Load with an override, but given the template's text in place of a file.
  static ChatTemplate FromText(const std::filesystem::path& model_folder, std::string_view source);

  // Parses `source`, which errors call `name`. Throws Error, naming the fault's line.
  explicit ChatTemplate(std::string_view source, std::string_view name = "chat template");

  // `variables` holds `messages` and any of `add_generation_prompt` (false if absent), `tools` and
  // `documents` (none if absent) and extras, such as `enable_thinking`. They take precedence over
  // the special tokens, and their text is never run as a template. Throws Error, fit to show to the
  // client, if the template calls raise_exception, faults, or passes a limit on time or memory.
  std::string Render(const boost::json::object& variables) const;

  // The text of the template for chats with no tools.
  const std::string& Source() const;
  // Whether its source has this word in quotes, as it has the roles that it knows.
  bool Quotes(std::string_view word) const;

 private:
  struct Parts;
  explicit ChatTemplate(const ChatFiles& files);

  std::shared_ptr<const Parts> parts_;
};

}  // namespace outrider
