#include "server/text/text_model.h"

#include "outrider/config.pb.h"
#include "outrider/error.h"
#include "runtime/checkpoint/model_config.h"

namespace outrider {
namespace {

constexpr std::string_view kPlainTemplate =
    "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}";

std::optional<ChatTemplate> LoadTemplate(const ServerConfig& config,
                                         const std::filesystem::path& folder) {
  if (config.chat_template_text().empty())
    return ChatTemplate::Load(folder, config.chat_template());
  if (!config.chat_template().empty()) {
    throw Error("chat_template and chat_template_text cannot both be set");
  }
  return ChatTemplate::FromText(folder, config.chat_template_text());
}

}  // namespace

TextModel LoadTextModel(const ServerConfig& config, const TextModelSource& source) {
  const std::filesystem::path& folder = source.tokenizer_folder;
  const bool reads_bytes =
      source.dummy_weights && !std::filesystem::exists(folder / "tokenizer.json");
  TextModel model{.tokenizer = reads_bytes ? Tokenizer::Bytes() : Tokenizer::Load(folder),
                  .chat_template = LoadTemplate(config, folder),
                  .end_tokens = ReadEndTokens(source.folder),
                  .vocabulary = source.vocabulary,
                  .context = source.context,
                  .defaults = ReadRequestDefaults(config, source.folder)};
  if (reads_bytes && !model.chat_template) model.chat_template.emplace(kPlainTemplate);
  model.style = ReadChatStyle(config, model.chat_template);
  if (folder != source.folder) {
    const std::vector<TokenId> more = ReadEndTokens(folder);
    model.end_tokens.insert(model.end_tokens.end(), more.begin(), more.end());
  }
  // The model can never produce these, and a request that named them would be refused.
  std::erase_if(model.end_tokens, [&](TokenId token) { return token >= source.vocabulary; });
  return model;
}

}  // namespace outrider
