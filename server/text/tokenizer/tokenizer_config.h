#pragma once

#include <boost/json/object.hpp>

#include "server/text/tokenizer/added_tokens.h"
#include "server/text/tokenizer/token_names.h"
#include "server/text/tokenizer/tokenizer_settings.h"

// What transformers 5 changes in a tokenizer.json for the settings beside it. It takes neither
// add_bos_token nor add_eos_token, and never cleans up spaces after a BPE model.
// The functions throw Error, naming the field, if a setting is malformed or unsupported.

namespace outrider {

// Adds or updates the added tokens and the special tokens that the settings list.
void AddConfigTokens(const TokenizerSettings& settings, TokenNames& names, AddedTokens& added);

// Rewrites the file so that it marks the start of a text as `legacy` and `add_prefix_space` say,
// for the classes that heed them.
void ApplySpacing(const TokenizerSettings& settings, boost::json::object& tokenizer);

}  // namespace outrider
