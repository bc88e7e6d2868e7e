#include "server/text/tokenizer/split_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/core.h>
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <new>
#include <optional>
#include <string>

#include "outrider/error.h"
#include "server/text/tokenizer/utf8.h"

namespace outrider {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <typename T>
Owned<T> Own(T* object, void (*release)(T*)) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, release};
}

std::string Pcre2Message(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

[[noreturn]] void RefuseSyntax(std::string_view syntax) {
  throw Error(fmt::format("the regular expression's \"{}\" is not supported", syntax));
}

// `escape` is a backslash, one byte and, for a property, its name in braces.
std::string_view TranslateEscape(std::string_view escape) {
  // PCRE2's own \s also takes U+180E, which Unicode no longer counts as a space.
  if (escape == R"(\s)") return R"(\p{White_Space})";
  if (escape == R"(\S)") return R"(\P{White_Space})";
  const char letter = escape.back();
  // Only general categories: the dialects disagree about scripts.
  const bool category = letter == '}' && escape.size() <= std::string_view(R"(\p{Lu})").size();
  const bool shared = std::string_view("dDfnrt").find(letter) != std::string_view::npos ||
                      std::ispunct(static_cast<unsigned char>(letter)) != 0;
  if (!(escape.size() == 2 ? shared : category)) RefuseSyntax(escape);
  return escape;
}

// Refuses what starts `rest` if PCRE2 would accept it with another meaning.
void CheckSharedSyntax(std::string_view rest, bool in_class) {
  const auto refuse_any = [&](std::initializer_list<std::string_view> forms) {
    for (const std::string_view form : forms) {
      if (rest.starts_with(form)) RefuseSyntax(form);
    }
  };
  if (in_class) return refuse_any({"[", "&&"});
  refuse_any({"}+", "}?", "{,", "^", "$", "(*"});
  if (!rest.starts_with("(?")) return;
  for (const std::string_view group : {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"}) {
    if (rest.starts_with(group)) return;
  }
  RefuseSyntax(rest.substr(0, 3));
}

std::string TranslateToPcre2(std::string_view rest) {
  std::string pattern;
  bool in_class = false;
  while (!rest.empty()) {
    std::string_view item = rest.substr(0, 1);
    if (item == "\\") {
      const bool property = rest.starts_with(R"(\p{)") || rest.starts_with(R"(\P{)");
      const size_t last = property ? rest.find('}') : 1;
      item = rest.substr(0, std::min(last, rest.size()) + 1);
      pattern += TranslateEscape(item);
    } else {
      CheckSharedSyntax(rest, in_class);
      in_class = item == "[" || (in_class && item != "]");
      pattern += item;
    }
    rest.remove_prefix(item.size());
  }
  return pattern;
}

Owned<pcre2_code> Compile(const std::string& pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                                   PCRE2_UTF | PCRE2_UCP, &error, &offset, nullptr);
  if (code == nullptr) throw Error("not a valid regular expression: " + Pcre2Message(error));
  // Where this fails, as without executable memory, matching uses the interpreter.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  return Own(code, pcre2_code_free);
}

// Limits in proportion to a text. PCRE2's fixed ones are too low for backing out of a long run of
// spaces, or for many repeats of a group; with none, a careless pattern could run for ever.
class RoomyLimits {
 public:
  explicit RoomyLimits(size_t text_size)
      : stack_(
            pcre2_jit_stack_create(kLeastStack, kLeastStack + kStackPerByte * text_size, nullptr),
            pcre2_jit_stack_free) {
    pcre2_jit_stack_assign(context_.get(), nullptr, stack_.get());
    pcre2_set_match_limit(context_.get(),
                          std::min<size_t>(kLeastSteps + kStepsPerByte * text_size, UINT32_MAX));
  }

  pcre2_match_context* Context() const { return context_.get(); }

 private:
  // The stack is address space, which takes memory only as far as it is used.
  static constexpr size_t kLeastStack = size_t{1} << 20;
  static constexpr size_t kStackPerByte = 64;
  static constexpr size_t kLeastSteps = 10'000'000;
  static constexpr size_t kStepsPerByte = 64;

  Owned<pcre2_jit_stack> stack_;  // Null where PCRE2 has no JIT compiler.
  Owned<pcre2_match_context> context_ =
      Own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
};

}  // namespace

struct SplitPattern::Compiled {
  explicit Compiled(std::string_view pattern) : code(Compile(TranslateToPcre2(pattern))) {}

  Owned<pcre2_code> code;
};

SplitPattern::SplitPattern(std::string_view pattern)
    : compiled_(std::make_shared<Compiled>(pattern)) {}

SplitPattern SplitPattern::Literal(std::string_view text) {
  std::string pattern;
  for (const char byte : text) {
    if (std::ispunct(static_cast<unsigned char>(byte)) != 0) pattern += '\\';
    pattern += byte;
  }
  return SplitPattern(pattern);
}

void SplitPattern::Scan(std::string_view text, const SpanSink& sink) const {
  size_t done = 0;
  const auto match = Own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const PCRE2_SIZE* span = pcre2_get_ovector_pointer(match.get());
  std::optional<RoomyLimits> limits;
  for (size_t from = 0; from < text.size();) {
    // The UTF-8 check would read the whole rest of the text for each match.
    const int result =
        pcre2_match(compiled_->code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                    from, PCRE2_NO_UTF_CHECK, match.get(), limits ? limits->Context() : nullptr);
    if (!limits && (result == PCRE2_ERROR_MATCHLIMIT || result == PCRE2_ERROR_JIT_STACKLIMIT)) {
      limits.emplace(text.size());
      continue;
    }
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) {
      throw Error("the tokenizer's regular expression fails on the text: " + Pcre2Message(result));
    }
    if (span[0] > done) sink(text.substr(done, span[0] - done), false);
    // Oniguruma passes over an empty match at the end of another.
    if (span[1] > done || done == 0) sink(text.substr(span[0], span[1] - span[0]), true);
    from = done = span[1];
    if (span[0] == from && from < text.size()) from += utf8::First(text.substr(from)).size;
  }
  if (done < text.size()) sink(text.substr(done), false);
}

}  // namespace outrider
