#include "server/tokenizer/decoder.h"

#include <array>
#include <charconv>

#include "server/tokenizer/byte_alphabet.h"

namespace outrider {
namespace {

std::optional<char> FallbackByte(std::string_view name) {
  if (name.size() != 6 || !name.starts_with("<0x") || !name.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&name[3], &name[5], byte, 16).ptr != &name[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace

Decoder::Decoder(const TokenizerField& field) {
  const std::vector<TokenizerField> steps = field.Steps("decoders");
  if (steps.size() == 1 && steps[0].Type() == "ByteLevel") return;

  constexpr std::array<std::string_view, 4> kOrder = {"Replace", "ByteFallback", "Fuse", "Strip"};
  for (size_t i = 0; i < steps.size(); ++i) {
    if (i >= kOrder.size() || steps[i].Type() != kOrder[i]) steps[i]["type"].Refuse();
  }
  if (steps.size() < kOrder.size() - 1) field.Refuse();
  replacement_ = Replacement::Read(steps[0]);
  if (steps.size() < kOrder.size()) return;

  const TokenizerField& strip = steps.back();
  if (strip["content"].String() != " ") strip["content"].Refuse();
  if (strip["start"].Number() != 1) strip["start"].Refuse();
  if (strip["stop"].Number() != 0) strip["stop"].Refuse();
  strips_leading_space_ = true;
}

DecodedToken Decoder::Decode(std::string_view name) const {
  // An added token need not be spelled in the byte alphabet.
  if (IsByteLevel()) return {.bytes = FromByteAlphabet(name).value_or(std::string(name))};
  std::string text = (*replacement_)(name);
  if (const auto byte = FallbackByte(text)) return {.bytes = {*byte}, .fallback_byte = true};
  return {.bytes = std::move(text)};
}

}  // namespace outrider
