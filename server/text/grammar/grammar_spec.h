#pragma once

#include <boost/json/value.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "outrider/error.h"
#include "server/text/answer/thought_form.h"
#include "server/text/calls/call_form.h"

namespace outrider {

// Each limit bounds the time to compile, and is for one request.
inline constexpr size_t kMaxGrammarBytes = 256 << 10;
inline constexpr int kMaxSchemaDepth = 24;
// With each counted again where allOf, or a keyword beside $ref or anyOf, makes a copy of it.
inline constexpr int kMaxSubschemas = 4096;
inline constexpr size_t kMaxProperties = 256;
// Of all enums together, or of `choice`.
inline constexpr size_t kMaxEnumValues = 4096;
inline constexpr size_t kMaxRegexBytes = 2048;
// Of a property's name, a choice, or an enum's value as JSON.
inline constexpr size_t kMaxLiteralBytes = 4096;
// Of the automata for strings, numbers and sets.
inline constexpr int64_t kMaxStates = 32768;
inline constexpr int64_t kMaxAutomatonSteps = 64 << 20;
// For the least size of an array or an object.
inline constexpr int64_t kMaxLeastCount = 4096;
// Bytes that are copied and values that are compared while schemas are merged.
inline constexpr int64_t kMaxSchemaWork = 32 << 20;

// These bound the memory to compile: a grammar's rules as text, and its states over bytes.
inline constexpr size_t kMaxRuleBytes = 16 << 20;
inline constexpr size_t kMaxByteStates = 2 << 20;
inline constexpr char kTooLargeWrittenOut[] =
    "it is too large with its counts written out: use smaller ones, or required in place of "
    "minProperties and maxProperties";

// A JSON schema, and the request's field that it came from.
struct SchemaSource {
  std::string field;
  boost::json::value schema;
};

struct ToolSchema {
  std::string name;
  SchemaSource parameters;
  // Whether its arguments must fit even where the answer is otherwise free.
  bool strict = false;
};

// What an answer may be: any thinking, and then either its content or calls of `tools`.
struct GrammarSpec {
  bool HasContent() const { return json || regex || ebnf || !choices.empty(); }
  // The field to blame for the grammar as a whole.
  std::string MainField() const { return HasContent() ? content_field : "tools"; }

  // At most one of these four.
  std::optional<boost::json::value> json;
  std::optional<std::string> regex;
  std::optional<std::string> ebnf;
  std::vector<std::string> choices;
  // The request's field that has it.
  std::string content_field;

  // In place of those four: any text, in which a call that opens must be one of `tools`.
  bool free_text = false;

  std::vector<ToolSchema> tools;
  const CallForm* call_form = &HermesForm();
  bool several_calls = false;
  Thinking thinking = Thinking::kNone;
  const ThoughtForm* thought_form = &kThinkTags;

  // Tenants share no compiled grammar, so that none can time another's.
  std::string tenant;
};

// A grammar that cannot be enforced. Its message begins with the field, and is fit for the client.
class GrammarError : public Error {
 public:
  GrammarError(std::string field, const std::string& problem)
      : Error(field + ": " + problem), field_(std::move(field)) {}

  const std::string& Field() const { return field_; }

 private:
  std::string field_;
};

}  // namespace outrider
