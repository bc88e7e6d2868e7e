#include "server/text/tokenizer/normalizer.h"

#include "server/text/tokenizer/fields.h"
#include "server/text/tokenizer/nfc.h"

namespace outrider {

Normalizer::Normalizer(const JsonField& field) {
  for (const JsonField& step : ReadSteps(field, "normalizers")) {
    const std::string_view type = step["type"].String();
    if (type == "NFC") {
      steps_.emplace_back(ToNfc);
    } else if (type == "Replace") {
      steps_.emplace_back(Replacement::Read(step));
    } else if (type == "Prepend") {
      steps_.emplace_back([prefix = std::string(step["prepend"].String())](std::string_view text) {
        return text.empty() ? std::string() : std::string(prefix).append(text);
      });
    } else {
      Refuse(step["type"]);
    }
  }
}

std::string Normalizer::Apply(std::string_view text) const {
  std::string result(text);
  for (const auto& step : steps_) result = step(result);
  return result;
}

Replacement Replacement::Read(const JsonField& field) {
  const JsonField pattern = field["pattern"];
  if (!pattern["String"].IsSet()) Refuse(pattern);
  return {std::string(ReadNonEmpty(pattern["String"])), std::string(field["content"].String())};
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
