// vLLM's settings for what Outrider lacks, or does in one way only. A value that cannot change a
// result is accepted with a note, and any other is refused.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/setup/flags/flag_value.h"
#include "server/setup/flags/known_flags.h"
#include "server/setup/flags/settings.h"

namespace outrider {

inline constexpr std::string_view kAnyValue = "*";
inline constexpr std::string_view kNoValue;

// A flag, or a key of a JSON flag.
struct AbsentSetting {
  std::string_view name;
  // The values that are accepted, with spaces between them; or kAnyValue or kNoValue.
  std::string_view harmless;
  Arity arity = Arity::kOne;
  std::string_view alias;
  // Of a value that `harmless` admits, returns the part that would change a result, or nothing.
  std::string (*find_harm)(const FlagValue& value) = nullptr;
};

struct AbsentFeature {
  // What Outrider does, in words that explain both an acceptance and a refusal.
  std::string_view reason;
  std::vector<AbsentSetting> settings;
};

std::span<const AbsentFeature> AbsentFlags();
// Of --speculative-config.
std::span<const AbsentFeature> AbsentSpeculationKeys();
// Of --structured-outputs-config.
std::span<const AbsentFeature> AbsentStructuredOutputKeys();
// Of --override-generation-config.
std::span<const AbsentFeature> AbsentGenerationKeys();

void NoteNoEffect(const FlagValue& value, std::string_view reason, Notes& notes);

// Notes the value if it is harmless, and else throws Error.
void AcceptIfHarmless(const AbsentSetting& setting, std::string_view reason, const FlagValue& value,
                      Notes& notes);

// The same for a key of a JSON flag that is not among its `working` keys. One that is not among the
// `absent` either is refused, with the nearest that is known.
void AcceptKeyIfHarmless(const std::string& key, const FlagValue& value,
                         std::vector<std::string_view> working,
                         std::span<const AbsentFeature> absent, Notes& notes);

}  // namespace outrider
