#include "server/api/openai/output_fields.h"

#include <fmt/core.h>

#include <boost/json/parse.hpp>

#include "server/api/openai/request_limits.h"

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
  spec.json = field.Json();
  if (!field.Json().is_string()) return;
  json::parse_options options;
  options.max_depth = kMaxJsonDepth;
  boost::system::error_code error;
  spec.json = json::parse(field.Json().get_string(), error, {}, options);
  if (error) field.Refuse("is not valid JSON: " + error.message());
}

void ReadAnyObject(const Field& field, GrammarSpec& spec) {
  Claim(field, spec);
  spec.json = json::object{{"type", "object"}};
}

void ReadRegex(const Field& field, GrammarSpec& spec) {
  Claim(field, spec);
  spec.regex = field.String();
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

void ReadResponseFormat(const Field& format, GrammarSpec& spec) {
  const Field type = format.Require("type");
  if (type.Json() == "json_object") {
    ReadAnyObject(format, spec);
  } else if (type.Json() == "json_schema") {
    ReadSchema(format.Require("json_schema").Require("schema"), spec);
  } else if (type.Json() != "text") {
    type.Refuse(R"(must be "text", "json_object" or "json_schema")");
  }
}

void ReadKinds(const Field& parent, const std::string& prefix, GrammarSpec& spec) {
  if (const auto field = parent.Find(prefix + "json")) ReadSchema(*field, spec);
  if (const auto field = parent.Find(prefix + "regex")) ReadRegex(*field, spec);
  if (const auto field = parent.Find(prefix + "choice")) ReadChoices(*field, spec);
}

void ReadStructuredOutputs(const Field& outputs, GrammarSpec& spec) {
  for (const auto& [key, value] : outputs.Object()) {
    const bool known = key == "json" || key == "regex" || key == "choice" || key == "json_object";
    // vLLM's switches ask for what is done here anyway.
    if (known || value.is_null() || key.starts_with("disable_")) continue;
    outputs.Require(key).Refuse("is not supported: use json, json_object, regex or choice");
  }
  ReadKinds(outputs, "", spec);
  if (outputs.BoolOr("json_object", false)) ReadAnyObject(outputs.Require("json_object"), spec);
}

}  // namespace

GrammarSpec ReadOutputFields(const Field& body) {
  GrammarSpec spec;
  if (const auto format = body.Find("response_format")) ReadResponseFormat(*format, spec);
  if (const auto outputs = body.Find("structured_outputs")) ReadStructuredOutputs(*outputs, spec);
  ReadKinds(body, "guided_", spec);
  return spec;
}

}  // namespace outrider
