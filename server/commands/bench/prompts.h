#pragma once

#include <boost/json/object.hpp>
#include <filesystem>
#include <string>
#include <vector>

namespace outrider::bench {

struct Prompt {
  // The start of the prompt, or of a chat's last message.
  std::string Excerpt() const;

  // Such as "prompts.jsonl:12".
  std::string source;
  // A request's "prompt" or "messages", and whatever else its line had.
  boost::json::object fields;
  // Whether it is bare text, which is asked as a chat unless the model has no template.
  bool is_bare = false;
};

Prompt BarePrompt(std::string source, std::string_view text);

// Reads plain text, JSON Lines or a JSON array, and returns at least one prompt. Throws Error,
// naming the line.
std::vector<Prompt> ReadPrompts(const std::filesystem::path& file);

std::vector<Prompt> BuiltInPrompts();

}  // namespace outrider::bench
