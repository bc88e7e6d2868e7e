#pragma once

#include <vector>

#include "core/loader/text_file.h"
#include "outrider/config.pb.h"
#include "tests/server/api/dialects/byte_model.h"

namespace outrider::test {

// With no flag.
inline TextModel ModelWithTemplate(const std::string& file) {
  TextModel model = ByteModel(1 << 16);
  model.chat_template = ChatTemplate::Load(TEMPLATES, CHAT_TEMPLATES "/" + file);
  model.style = ReadChatStyle({}, model.chat_template);
  return model;
}

// Each kind of chat template, with each form of call.
inline std::vector<TextModel> ModelsOfEveryKind() {
  std::vector<TextModel> models = {ByteModel(1 << 16), ModelWithTemplate("channels.jinja"),
                                   ModelWithTemplate("quoted-calls.jinja")};
  for (const char* file :
       {CHAT_TEMPLATES "/known-roles.jinja", CHAT_TEMPLATES "/single-calls.jinja",
        CHAT_TEMPLATES "/listed-calls.jinja", CHAT_TEMPLATES "/named-calls.jinja",
        CHAT_TEMPLATES "/only-parts.jinja", CHAT_TEMPLATES "/two-speakers.jinja",
        CHAT_TEMPLATES "/tagged-calls.jinja", TEMPLATES "/brackets.jinja",
        TEMPLATES "/headers.jinja", TEMPLATES "/thinking.jinja"}) {
    for (const char* form : {"", "granite", "hermes", "llama3_json", "mistral", "qwen3_coder"}) {
      ServerConfig config;
      config.set_tool_call_parser(form);
      config.set_reasoning_parser("qwen3");
      TextModel& model = models.emplace_back(ByteModel(1 << 16));
      model.chat_template =
          ChatTemplate::FromText(TEMPLATES, "{% set eos_token = '.' %}" + ReadTextFile(file));
      model.style = ReadChatStyle(config, model.chat_template);
    }
  }
  return models;
}

}  // namespace outrider::test
