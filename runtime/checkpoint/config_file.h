#pragma once

#include <boost/json/value.hpp>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/checkpoint/json_field.h"

namespace outrider {

// A model's config.json, with the user's changes to it.
class ConfigFile {
 public:
  // `overrides` is Config.hf_overrides: a JSON object, or nothing. Each of its keys replaces the
  // file's, under any spelling, and also in a text_config. One of that name has keys for that
  // section alone. Throws Error if either is malformed.
  ConfigFile(const std::filesystem::path& folder, std::string_view overrides);
  ConfigFile(const ConfigFile&) = delete;
  ConfigFile& operator=(const ConfigFile&) = delete;

  // Valid while this lives.
  const JsonField& Root() const { return root_; }
  // The root, and then the text_config of a multimodal model.
  std::vector<JsonField> Sections() const;

 private:
  boost::json::value document_;
  JsonField root_;
};

// The part of `overrides` that sets RoPE, in the same form. Throws Error if it is malformed.
std::string RopeOverrides(std::string_view overrides);

}  // namespace outrider
