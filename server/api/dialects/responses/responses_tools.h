#pragma once

#include <map>
#include <string>

#include "server/api/request/tool_use.h"

namespace outrider {

// What a tool is to the client. To the model, each is a function with one flat name.
struct ClientTool {
  enum class Kind {
    kFunction,
    // It takes a text, which the model writes as the argument `input`.
    kCustom,
    kToolSearch,
  };

  Kind kind = Kind::kFunction;
  std::string name;
  // Empty if it is in none.
  std::string name_space;
};

// By the model's names.
using ClientTools = std::map<std::string, ClientTool>;

inline constexpr std::string_view kToolSearchName = "tool_search";

// The model's name for the tool that a call or a choice names.
std::string ReadFlatName(const Field& item);

// The tools of a request to /v1/responses. Kinds that OpenAI runs, or that only its own models
// know, are left out. It views the request's JSON. All methods throw an ApiError that names the
// field.
class ResponsesTools {
 public:
  explicit ResponsesTools(const Field& body);

  // Adds an item's `tools` to those at the start of the prompt.
  void Offer(const Field& item) { Add(item, nullptr); }
  // Returns them as text instead, so that the prompt before the item stays as it was.
  std::string Announce(const Field& item);

  const ClientTools& OfTheClient() const { return clients_; }
  // With `tool_choice`. Call it once.
  ToolUse Finish(const RequestDefaults& defaults);

 private:
  void Add(const Field& holder, std::string* announcement);
  void AddOne(const Field& field, const std::string& name_space, std::string& preface,
              std::string* announcement);

  Field body_;
  ToolUse use_;
  ClientTools clients_;
  // Whether the client can load a deferred tool.
  bool can_load_ = false;
};

}  // namespace outrider
