// Edits a plugin's options by reflection, since only the plugin links their message. It must be
// loaded. The functions throw Error.
#pragma once

#include <google/protobuf/any.pb.h>

#include <string>
#include <string_view>
#include <vector>

#include "outrider/config.pb.h"
#include "server/setup/flags/flag_value.h"

namespace outrider {

// The default options of a type, such as "outrider.ngram.NgramConfig".
google::protobuf::Any MakeOptions(std::string_view type);

bool HasType(const google::protobuf::Any& options, std::string_view type);

// Sets a field such as "model.path", or appends to a repeated one. A value that is not a string is
// in text format.
void SetOption(google::protobuf::Any& options, std::string_view path, const std::string& value);

// The names of a type's fields. They live as long as the program.
std::vector<std::string_view> OptionNames(std::string_view type);

// Sets a field from JSON, as Protobuf maps that.
void SetOptionFromJson(google::protobuf::Any& options, const std::string& name,
                       const FlagValue& value);

void ClearOption(google::protobuf::Any& options, std::string_view path);

// Whether the field "model" is a ModelConfig, and that field.
bool HasModelOption(const google::protobuf::Any& options);
ModelConfig GetModelOption(const google::protobuf::Any& options);

// Options of another type, which keep the fields that both types have. The others are logged.
google::protobuf::Any ConvertOptions(const google::protobuf::Any& options, std::string_view type);

// The options of another plugin, in a field such as "model.quantizer". Empty ones stand for none.
google::protobuf::Any GetInnerOptions(const google::protobuf::Any& options, std::string_view path);
void SetInnerOptions(google::protobuf::Any& options, std::string_view path,
                     const google::protobuf::Any& inner);

}  // namespace outrider
