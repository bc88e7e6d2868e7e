#pragma once

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "server/text/tokenizer/tokenizer.h"
#include "tests/support/temp_dir.h"

namespace outrider::test {

// In Llama 2's form. Ids 4 to 6 are the bytes of "€", and id 11 is undefined.
inline boost::json::value TinySentencePiece() {
  return boost::json::parse(R"({
    "added_tokens": [{"id": 0, "content": "<s>", "special": true},
                     {"id": 12, "content": "<think>", "normalized": false}],
    "normalizer": {"type": "Sequence", "normalizers": [
      {"type": "Prepend", "prepend": "▁"},
      {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
    "pre_tokenizer": null,
    "post_processor": {"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
      "special_tokens": {"<s>": {"ids": [0]}}},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
      {"type": "ByteFallback"}, {"type": "Fuse"},
      {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
    "model": {"type": "BPE", "byte_fallback": true, "merges": ["▁ a"],
      "vocab": {"<s>": 0, "▁": 1, "a": 2, "▁a": 3, "<0xE2>": 4, "<0x82>": 5, "<0xAC>": 6,
                "b": 7, "c": 8, "d": 9, "e": 10}}})");
}

inline Tokenizer LoadFrom(const boost::json::value& json) {
  const TempDir folder;
  folder.Write("tokenizer.json", boost::json::serialize(json));
  return Tokenizer::Load(folder.Path());
}

}  // namespace outrider::test
