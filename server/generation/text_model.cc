#include "server/generation/text_model.h"

#include "runtime/checkpoint/model_config.h"

namespace outrider {
namespace {

constexpr std::string_view kPlainTemplate =
    "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}";

}  // namespace

TextModel LoadTextModel(const TextModelSource& source) {
  const bool reads_bytes =
      source.dummy_weights && !std::filesystem::exists(source.folder / "tokenizer.json");
  TextModel model{.tokenizer = reads_bytes ? Tokenizer::Bytes() : Tokenizer::Load(source.folder),
                  .chat_template = ChatTemplate::Load(source.folder, source.chat_template),
                  .end_tokens = ReadEndTokens(source.folder),
                  .vocabulary = source.vocabulary,
                  .context = source.context};
  if (reads_bytes && !model.chat_template) model.chat_template.emplace(kPlainTemplate);
  // The model can never produce these, and a request that named them would be refused.
  std::erase_if(model.end_tokens, [&](TokenId token) { return token >= source.vocabulary; });
  return model;
}

}  // namespace outrider
