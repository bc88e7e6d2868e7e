#pragma once

#include "server/setup/flags/flags.h"

namespace outrider {

// For generate and chat. Each sets the request's field of the same name.
inline constexpr Flag kAnswerFlags[] = {
    {"max-tokens", "N", "Most tokens in the answer (default: until the context is full)",
     [](auto& v, auto& to) { to.RequestField("max_tokens") = v.Int(1); }},
    {"temperature", "T", "0 picks the most likely token (default: the model's, or 1)",
     [](auto& v, auto& to) { to.RequestField("temperature") = v.Real(); }},
    {"top-p", "P", "Sample from the most likely tokens that hold this share",
     [](auto& v, auto& to) { to.RequestField("top_p") = v.Real(); }},
    {"top-k", "N", "Sample from this many of the most likely tokens",
     [](auto& v, auto& to) { to.RequestField("top_k") = v.Int(-1); }},
    {"min-p", "P", "Sample from tokens at least this fraction as likely as the best",
     [](auto& v, auto& to) { to.RequestField("min_p") = v.Real(); }},
    {"stop", "TEXT", "End the answer just before this text",
     [](auto& v, auto& to) { to.RequestField("stop") = v.Text(); }},
    {"ignore-eos", "", "Go on past the model's end token",
     [](auto& v, auto& to) { to.RequestField("ignore_eos") = v.Bool(); }},
};

}  // namespace outrider
