#include "server/text/calls/call_form.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "outrider/error.h"

namespace outrider {

std::span<const CallForm* const> CallForms() {
  static const std::array forms = {
      &HermesForm(),     &MistralListForm(), &MistralArgsForm(), &LlamaForm(),
      &Qwen3CoderForm(), &GraniteForm(),     &Gemma4Form(),      &HarmonyForm(),
  };
  return forms;
}

const CallForm& CallFormNamed(std::string_view tool_call_parser) {
  std::set<std::string_view> known;
  for (const CallForm* form : CallForms()) {
    if (std::ranges::count(form->Markup().names, tool_call_parser) > 0) return *form;
    known.insert(form->Markup().names.front());
  }
  throw Error(fmt::format("the tool call parser must be one of {}, not {}", fmt::join(known, ", "),
                          tool_call_parser));
}

std::span<const std::string_view> Markers() {
  static const std::vector<std::string_view> markers = [] {
    std::vector<std::string_view> all;
    for (const ThoughtForm* form : kThoughtForms) {
      std::ranges::copy(form->markers, std::back_inserter(all));
    }
    for (const CallForm* form : CallForms()) {
      std::ranges::copy(form->Markup().markers, std::back_inserter(all));
    }
    return all;
  }();
  return markers;
}

}  // namespace outrider
