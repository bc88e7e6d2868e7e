#pragma once

#include <boost/json/object.hpp>

#include "runtime/checkpoint/json_field.h"
#include "server/text/tokenizer/added_tokens.h"
#include "server/text/tokenizer/token_names.h"

// What transformers 5 takes from tokenizer_config.json when there is a tokenizer.json. It takes
// neither add_bos_token nor add_eos_token, and never cleans up spaces after a BPE model.
// Both functions throw Error, naming the field, if `config` is malformed or unsupported.

namespace outrider {

// Adds or updates the tokens of added_tokens_decoder, and adds the special tokens that it names.
void AddConfigTokens(const JsonField& config, TokenNames& names, AddedTokens& added);

// The LlamaTokenizer class marks spaces as `legacy` and `add_prefix_space` say, although older
// files have a normalizer that marks the start of every stretch of text. This rewrites such a file.
void ApplyLlamaSpacing(const JsonField& config, boost::json::object& tokenizer);

}  // namespace outrider
