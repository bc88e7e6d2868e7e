#include <fmt/core.h>
#include <google/protobuf/compiler/parser.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <array>
#include <sstream>

#include "server/commands/commands.h"

namespace outrider {
namespace {

namespace protobuf = google::protobuf;

// In the order of AnyFactory.
constexpr std::array kKinds = {"Proposers", "Verifiers", "Schedulers", "KV allocators",
                               "Quantizers"};
static_assert(kKinds.size() == std::variant_size_v<AnyFactory>);

// Where a declaration is in its file, as SourceCodeInfo numbers that.
using Path = std::vector<int>;

Path Extended(Path path, int field, int index) {
  path.insert(path.end(), {field, index});
  return path;
}

Path PathOf(const protobuf::Descriptor& message) {
  if (const protobuf::Descriptor* outer = message.containing_type()) {
    return Extended(PathOf(*outer), protobuf::DescriptorProto::kNestedTypeFieldNumber,
                    message.index());
  }
  return {protobuf::FileDescriptorProto::kMessageTypeFieldNumber, message.index()};
}

// Describes the messages of one .proto file, with its comments.
class OptionsHelp {
 public:
  explicit OptionsHelp(std::string_view proto) {
    protobuf::io::ArrayInputStream input(proto.data(), static_cast<int>(proto.size()));
    protobuf::io::Tokenizer tokens(&input, nullptr);
    protobuf::FileDescriptorProto file;
    if (proto.empty() || !protobuf::compiler::Parser().Parse(&tokens, &file)) return;
    for (const auto& place : file.source_code_info().location()) {
      comments_[{place.path().begin(), place.path().end()}] +=
          place.leading_comments() + place.trailing_comments();
    }
  }

  std::string Describe(const protobuf::Descriptor& message, const std::string& indent) const {
    std::string text = Comment(PathOf(message), indent);
    for (int index = 0; index < message.field_count(); ++index) {
      const protobuf::FieldDescriptor& field = *message.field(index);
      text += fmt::format("{}{}: {}{}\n", indent, field.name(),
                          field.is_repeated() ? "list of " : "", TypeOf(field));
      text +=
          Comment(Extended(PathOf(message), protobuf::DescriptorProto::kFieldFieldNumber, index),
                  indent + "    ");
      const protobuf::Descriptor* inner = field.message_type();
      // The bound on the indent ends a message that holds itself.
      if (inner != nullptr && inner->file() == message.file() && indent.size() < 16) {
        text += Describe(*inner, indent + "    ");
      }
    }
    return text;
  }

 private:
  // A field that cannot tell "unset" from zero has that as its default. Any other's is in its help.
  static std::string TypeOf(const protobuf::FieldDescriptor& field) {
    if (field.message_type() != nullptr) return std::string(field.message_type()->full_name());
    std::string type = field.type_name();
    std::string zero = type == "bool"                        ? "false"
                       : type == "string" || type == "bytes" ? R"("")"
                                                             : "0";
    if (const protobuf::EnumDescriptor* values = field.enum_type()) {
      type = zero = values->value(0)->name();
      for (int i = 1; i < values->value_count(); ++i)
        type += fmt::format(" or {}", values->value(i)->name());
    }
    return field.has_presence() || field.is_repeated()
               ? type
               : fmt::format("{} (default: {})", type, zero);
  }

  std::string Comment(const Path& path, const std::string& indent) const {
    const auto found = comments_.find(path);
    std::istringstream lines(found == comments_.end() ? "" : found->second);
    std::string text;
    for (std::string line; std::getline(lines >> std::ws, line);) text += indent + line + "\n";
    return text;
  }

  std::map<Path, std::string> comments_;
};

}  // namespace

std::string ListPlugins(const PluginRegistry& plugins) {
  std::string text;
  for (size_t kind = 0; kind < kKinds.size(); ++kind) {
    std::string section;
    for (const auto& [type, entry] : plugins.Entries()) {
      if (entry.factory.index() != kind) continue;
      const auto* proposer = std::get_if<ProposerFactory>(&entry.factory);
      const bool named = proposer != nullptr && !proposer->method.empty();
      section += fmt::format("\n  {}{}, in {}\n", type, named ? ", method " + proposer->method : "",
                             entry.library.string());
      const auto* options = protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(type);
      if (options != nullptr) section += OptionsHelp(entry.proto).Describe(*options, "    ");
    }
    if (!section.empty())
      text += fmt::format("{}{}\n{}", text.empty() ? "" : "\n", kKinds[kind], section);
  }
  return text;
}

}  // namespace outrider
