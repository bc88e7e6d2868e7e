#include "server/text/chat_template/printing.h"

#include <algorithm>
#include <cmath>

#include "server/text/chat_template/operators.h"
#include "server/text/chat_template/text.h"

namespace outrider::jinja {
namespace {

std::string FloatRepr(double number) {
  if (std::isnan(number)) return "nan";
  const std::string text = fmt::format("{}", number);
  return text.find_first_not_of("-0123456789") == text.npos ? text + ".0" : text;
}

// The two-character escape of `character`, if it is one of `plain`.
std::optional<std::string> ShortEscape(char32_t character, std::u32string_view plain,
                                       std::string_view letters) {
  const size_t at = plain.find(character);
  if (at == plain.npos) return {};
  return std::string{'\\', letters[at]};
}

std::string ReprCharacter(char32_t character) {
  if (auto escape = ShortEscape(character, U"\\\n\r\t", "\\nrt")) return *escape;
  if (IsPrintable(character)) return Encode(character);
  const uint32_t code = character;
  if (code <= 0xFF) return fmt::format("\\x{:02x}", code);
  return code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string StringRepr(std::string_view text) {
  const char quote = text.find('\'') != text.npos && text.find('"') == text.npos ? '"' : '\'';
  std::string out{quote};
  for (const char32_t character : Decode(text)) {
    if (character == static_cast<char32_t>(quote)) out += '\\';
    Append(out, ReprCharacter(character));
  }
  return out + quote;
}

std::string ListRepr(const List& list) {
  std::string out;
  for (const Value& item : list.Items()) {
    if (!out.empty()) out += ", ";
    Append(out, Repr(item));
  }
  if (!list.IsTuple()) return fmt::format("[{}]", out);
  return fmt::format("({}{})", out, list.Items().size() == 1 ? "," : "");
}

std::string DictRepr(const Dict& dict) {
  std::string out;
  for (const auto& [key, value] : dict.Entries()) {
    Append(out, fmt::format("{}{}: {}", out.empty() ? "" : ", ", Repr(key), Repr(value)));
  }
  return fmt::format("{{{}}}", out);
}

std::string JsonCharacter(char32_t character, bool ensure_ascii) {
  if (auto escape = ShortEscape(character, U"\"\\\b\f\n\r\t", "\"\\bfnrt")) return *escape;
  const uint32_t code = character;
  if (code >= ' ' && (code <= '~' || !ensure_ascii)) return Encode(character);
  if (code <= 0xFFFF) return fmt::format("\\u{:04x}", code);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
}

std::string JsonScalar(const Value& value) {
  if (value.IsNone()) return "null";
  if (value.IsBool()) return value.IsTruthy() ? "true" : "false";
  value.CheckDefined();
  if (!value.IsNumber()) Fail("a {} cannot be written as JSON here", value.TypeName());
  if (value.IsLongInt()) return Repr(value);
  if (std::isnan(value.AsFloat())) return "NaN";
  if (std::isinf(value.AsFloat())) return value.AsFloat() > 0 ? "Infinity" : "-Infinity";
  return Repr(value);
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, std::string& out) : style_(style), out_(out) {}

  void Write(const Value& value) {
    if (value.IsString()) {
      WriteString(value.AsString());
    } else if (value.IsList()) {
      WriteItems("[]", value.AsList().Items(), [&](const Value& item) { Write(item); });
    } else if (value.IsDict()) {
      WriteDict(value.AsDict());
    } else {
      Append(out_, JsonScalar(value));
    }
  }

 private:
  void WriteString(std::string_view text) {
    out_ += '"';
    for (const char32_t character : Decode(text)) {
      Append(out_, JsonCharacter(character, style_.ensure_ascii));
    }
    out_ += '"';
  }

  void WriteDict(const Dict& dict) {
    std::vector<Value> keys = dict.Keys().Items();
    if (style_.sort_keys) std::ranges::stable_sort(keys, Less);
    WriteItems("{}", keys, [&](const Value& key) {
      WriteString(key.IsString() ? key.AsString() : JsonScalar(key));
      Append(out_, style_.key_separator);
      const Value* value = dict.Find(key);
      if (value == nullptr) Fail("{} cannot be a key in JSON", Repr(key));
      Write(*value);
    });
  }

  void WriteItems(std::string_view brackets, const std::vector<Value>& items,
                  const std::function<void(const Value&)>& write_item) {
    out_ += brackets[0];
    ++depth_;
    for (size_t i = 0; i < items.size(); ++i) {
      if (i > 0) Append(out_, style_.item_separator);
      BreakLine();
      write_item(items[i]);
    }
    --depth_;
    if (!items.empty()) BreakLine();
    out_ += brackets[1];
  }

  void BreakLine() {
    if (!style_.indent) return;
    out_ += '\n';
    Append(out_, Repeat(*style_.indent, depth_));
  }

  const JsonStyle& style_;
  std::string& out_;
  int depth_ = 0;
};

}  // namespace

std::string Str(const Value& value) {
  if (value.IsUndefined()) return "";
  return value.IsString() ? value.AsString() : Repr(value);
}

std::string Repr(const Value& value) {
  switch (value.GetKind()) {
    case Value::Kind::kNone:
      return "None";
    case Value::Kind::kUndefined:
      return "Undefined";
    case Value::Kind::kBool:
      return value.IsTruthy() ? "True" : "False";
    case Value::Kind::kInt:
      return std::to_string(value.AsInt());
    case Value::Kind::kLongInt:
      return value.AsLongInt().digits;
    case Value::Kind::kFloat:
      return FloatRepr(value.AsFloat());
    case Value::Kind::kString:
      return StringRepr(value.AsString());
    case Value::Kind::kList:
      return ListRepr(value.AsList());
    case Value::Kind::kDict:
      return DictRepr(value.AsDict());
    default:
      return fmt::format("<{}>", value.TypeName());
  }
}

std::string Json(const Value& value, const JsonStyle& style) {
  std::string out;
  JsonWriter(style, out).Write(value);
  return out;
}

}  // namespace outrider::jinja
