#include "server/tokenizer/normalizer.h"

#include "server/tokenizer/nfc.h"

namespace outrider {

Normalizer::Normalizer(const TokenizerField& field) {
  for (const TokenizerField& step : field.Steps("normalizers")) {
    const std::string_view type = step.Type();
    if (type == "NFC") {
      steps_.emplace_back(ToNfc);
    } else if (type == "Replace") {
      steps_.emplace_back(Replacement::Read(step));
    } else if (type == "Prepend") {
      steps_.emplace_back([prefix = std::string(step["prepend"].String())](std::string_view text) {
        return text.empty() ? std::string() : std::string(prefix).append(text);
      });
    } else {
      step["type"].Refuse();
    }
  }
}

std::string Normalizer::Apply(std::string_view text) const {
  std::string result(text);
  for (const auto& step : steps_) result = step(result);
  return result;
}

Replacement Replacement::Read(const TokenizerField& field) {
  const TokenizerField pattern = field["pattern"];
  if (!pattern["String"].IsSet()) pattern.Refuse();
  return {std::string(pattern["String"].NonEmptyString()), std::string(field["content"].String())};
}

std::string Replacement::operator()(std::string_view text) const {
  std::string result;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result += text;
}

}  // namespace outrider
