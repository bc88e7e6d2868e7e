#include "server/text/text_model.h"

#include <set>

#include "outrider/config.pb.h"
#include "outrider/error.h"
#include "runtime/checkpoint/model_config.h"
#include "server/text/tokenizer/tokenizer_settings.h"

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

// A fine-tune often names its new end token in only one of its files.
std::vector<TokenId> GatherEndTokens(const ServerConfig& config, const TextModelSource& source,
                                     const Tokenizer& tokenizer, const ThoughtForm& form) {
  std::set<TokenId> tokens;
  const auto add = [&](const std::vector<TokenId>& more) {
    tokens.insert(more.begin(), more.end());
  };
  add(ReadEndTokens(source.folder, source.hf_overrides));
  if (source.tokenizer_folder != source.folder) add(ReadEndTokens(source.tokenizer_folder));
  const std::string& named = config.generation_config();
  if (!named.empty() && named != "none") add(ReadEndTokens(named));
  if (const std::optional<TokenId> token = tokenizer.EndToken()) tokens.insert(*token);
  for (const std::string_view text : form.end_tokens) {
    if (const std::optional<TokenId> token = tokenizer.Find(text)) tokens.insert(*token);
  }
  // The model can never produce the rest, and a request that named them would be refused.
  return {tokens.begin(), tokens.lower_bound(source.vocabulary)};
}

}  // namespace

TextModel LoadTextModel(const ServerConfig& config, const TextModelSource& source) {
  const std::filesystem::path& folder = source.tokenizer_folder;
  const bool reads_bytes =
      source.dummy_weights && !std::filesystem::exists(folder / "tokenizer.json");
  TextModel model{.tokenizer = reads_bytes ? Tokenizer::Bytes() : Tokenizer::Load(folder),
                  .chat_template = LoadTemplate(config, folder),
                  .vocabulary = source.vocabulary,
                  .context = source.context,
                  .defaults = ReadRequestDefaults(config, source.folder, source.hf_overrides,
                                                  source.vocabulary)};
  if (reads_bytes && !model.chat_template) model.chat_template.emplace(kPlainTemplate);
  model.style = ReadChatStyle(config, model.chat_template);
  model.special_tokens = TokenizerSettings(folder).TextsByRole();
  model.end_tokens = GatherEndTokens(config, source, model.tokenizer, *model.style.thought_form);
  return model;
}

}  // namespace outrider
