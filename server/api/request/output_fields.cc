#include "server/api/request/output_fields.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/api/request/request_limits.h"
#include "server/text/json.h"

namespace outrider {
namespace {

namespace json = boost::json;

void Claim(const Field& field, GrammarSpec& spec) {
  if (spec.HasContent()) field.Refuse("cannot go with " + spec.content_field);
  spec.content_field = field.Name();
}

// vLLM takes a schema's text too.
void ReadSchema(const Field& field, GrammarSpec& spec) {
  Claim(field, spec);
  spec.json = RoundLongIntegers(field.Json());
  if (!field.Json().is_string()) return;
  try {
    spec.json = ParseJson(field.Json().get_string(), {kMaxJsonDepth});
  } catch (const Error& error) {
    field.Refuse(fmt::format("is not valid JSON: {}", error.what()));
  }
}

void ReadAnyObject(const Field& field, GrammarSpec& spec) {
  Claim(field, spec);
  spec.json = json::object{{"type", "object"}};
}

void ReadRegex(const Field& field, GrammarSpec& spec) {
  Claim(field, spec);
  spec.regex = field.String();
}

void ReadEbnf(const Field& field, GrammarSpec& spec) {
  Claim(field, spec);
  spec.ebnf = field.String();
}

void ReadChoices(const Field& field, GrammarSpec& spec) {
  Claim(field, spec);
  for (const Field& item : field.Items(kMaxEnumValues)) {
    spec.choices.push_back(item.String());
    if (spec.choices.back().size() > kMaxLiteralBytes)
      item.Refuse(fmt::format("may have at most {} bytes", kMaxLiteralBytes));
    if (spec.choices.back().find('\0') != std::string::npos) item.Refuse("must not hold U+0000");
  }
  if (spec.choices.empty()) field.Refuse("must not be empty");
}

bool IsAboutASchema(const json::key_value_pair& member) {
  const std::string_view key = member.key();
  return key == "name" || key == "description" || key == "strict" || key == "schema";
}

void ReadResponseFormat(const Field& format, GrammarSpec& spec) {
  const Field type = format.Require("type");
  if (type.Json() == "text") return;
  if (type.Json() != "json_object" && type.Json() != "json_schema") {
    type.Refuse(R"(must be "text", "json_object" or "json_schema")");
  }
  // Where llama.cpp, and then TGI, have it.
  for (const char* key : {"schema", "value"}) {
    if (const auto schema = format.Find(key)) ReadSchema(*schema, spec);
  }
  const bool needs_wrapper = type.Json() == "json_schema" && !spec.HasContent();
  // Only a chat's or a completion's has the wrapper.
  if (needs_wrapper && format.Name() != "response_format" && !format.Find("json_schema")) {
    format.Require("schema");
  }
  if (const auto wrapper =
          needs_wrapper ? format.Require("json_schema") : format.Find("json_schema")) {
    if (const auto schema = wrapper->Find("schema")) {
      ReadSchema(*schema, spec);
    } else if (!std::ranges::all_of(wrapper->Object(), IsAboutASchema)) {
      // It is most likely the schema itself.
      wrapper->Require("schema");
    }
  }
  if (!spec.HasContent()) ReadAnyObject(format, spec);
}

void ReadKinds(const Field& parent, const std::string& prefix, GrammarSpec& spec) {
  if (const auto field = parent.Find(prefix + "json")) ReadSchema(*field, spec);
  if (const auto field = parent.Find(prefix + "regex")) ReadRegex(*field, spec);
  if (const auto field = parent.Find(prefix + "choice")) ReadChoices(*field, spec);
  if (const auto field = parent.Find(prefix + "grammar")) ReadEbnf(*field, spec);
}

void ReadStructuredOutputs(const Field& outputs, GrammarSpec& spec) {
  for (const auto& [key, value] : outputs.Object()) {
    const bool known = key == "json" || key == "regex" || key == "choice" || key == "grammar" ||
                       key == "json_object";
    // vLLM's switches ask for what is done here anyway.
    if (known || value.is_null() || key.starts_with("disable_")) continue;
    outputs.Require(key).Refuse(
        "is not supported: use json, json_object, regex, choice or grammar");
  }
  ReadKinds(outputs, "", spec);
  if (outputs.BoolOr("json_object", false)) ReadAnyObject(outputs.Require("json_object"), spec);
}

}  // namespace

GrammarSpec ReadOutputFields(const Field& body, const std::optional<Field>& format) {
  GrammarSpec spec;
  if (format) ReadResponseFormat(*format, spec);
  if (const auto outputs = body.Find("structured_outputs")) ReadStructuredOutputs(*outputs, spec);
  ReadKinds(body, "guided_", spec);
  // As SGLang spells them.
  if (const auto schema = body.Find("json_schema")) ReadSchema(*schema, spec);
  if (const auto regex = body.Find("regex")) ReadRegex(*regex, spec);
  // SGLang's and llama.cpp's, whose clients send an empty one for none.
  for (const char* key : {"ebnf", "grammar"}) {
    if (const auto text = body.Find(key); text && text->Json() != "") ReadEbnf(*text, spec);
  }
  return spec;
}

}  // namespace outrider
