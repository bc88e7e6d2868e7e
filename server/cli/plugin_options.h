// Edits a plugin's options by reflection, since only the plugin links their message. It must be
// loaded. Both functions throw Error.
#pragma once

#include <google/protobuf/any.pb.h>

#include <string>
#include <string_view>

namespace outrider {

// The default options of a type, such as "outrider.ngram.NgramConfig".
google::protobuf::Any MakeOptions(std::string_view type);

// Sets a field such as "model.path", or appends to a repeated one. A value that is not a string is
// in text format.
void SetOption(google::protobuf::Any& options, std::string_view path, const std::string& value);

}  // namespace outrider
