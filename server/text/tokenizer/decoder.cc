#include "server/text/tokenizer/decoder.h"

#include <array>
#include <charconv>
#include <climits>

#include "server/text/tokenizer/byte_alphabet.h"
#include "server/text/tokenizer/fields.h"

namespace outrider {
namespace {

std::optional<char> FallbackByte(std::string_view name) {
  if (name.size() != 6 || !name.starts_with("<0x") || !name.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&name[3], &name[5], byte, 16).ptr != &name[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace

Decoder::Decoder(const JsonField& field) {
  const std::vector<JsonField> steps = ReadSteps(field, "decoders");
  if (steps.size() == 1 && steps[0]["type"].String() == "ByteLevel") return;

  constexpr std::array<std::string_view, 4> kOrder = {"Replace", "ByteFallback", "Fuse", "Strip"};
  for (size_t i = 0; i < steps.size(); ++i) {
    if (i >= kOrder.size() || steps[i]["type"].String() != kOrder[i]) Refuse(steps[i]["type"]);
  }
  if (steps.size() < kOrder.size() - 1) Refuse(field);
  replacement_ = Replacement::Read(steps[0]);
  if (steps.size() < kOrder.size()) return;

  const JsonField& strip = steps.back();
  if (strip["content"].String() != " ") Refuse(strip["content"]);
  if (strip["start"].Integer(0, INT_MAX) != 1) Refuse(strip["start"]);
  if (strip["stop"].Integer(0, INT_MAX) != 0) Refuse(strip["stop"]);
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
