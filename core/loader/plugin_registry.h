#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <variant>

#include "outrider/plugin.h"

namespace outrider {

// The factories of loaded plugin libraries, by the type of their options. A library is never
// unloaded, so what its factories made may outlive the registry.
class PluginRegistry {
 public:
  struct Entry {
    AnyFactory factory;
    std::filesystem::path library;
    // The text of the library's .proto file, for its comments. May be empty.
    std::string_view proto;
  };

  // A bare file name is looked for as the dynamic loader would. Loading a library again does
  // nothing. Throws Error, naming the file, if it cannot be loaded, is no plugin, was built for
  // another SDK or toolchain, or claims an options type or a method that is taken.
  void Load(const std::filesystem::path& library);
  // Adds one factory, as if `library` had offered it.
  void Add(const AnyFactory& factory, const std::filesystem::path& library,
           std::string_view proto = {});
  // Puts `factory` in the place of the one for its options type, which must be there.
  void Replace(const ProposerFactory& factory) {
    entries_.at(factory.options_type).factory = factory;
  }

  // By the type of their options.
  const std::map<std::string, Entry>& Entries() const { return entries_; }
  // The options type of each proposer that claims a method, by that name.
  const std::map<std::string, std::string>& Methods() const { return methods_; }

  // The factory that `options` selects. Throws Error if there is none of this kind; `field` is the
  // config field to name in the message.
  template <typename FactoryT>
  const FactoryT& Find(const google::protobuf::Any& options, const char* field) const {
    const auto found = entries_.find(TypeName(options));
    if (found != entries_.end()) {
      if (const auto* factory = std::get_if<FactoryT>(&found->second.factory)) return *factory;
    }
    ThrowNotFound(options, field, AnyFactory(FactoryT{}).index());
  }

  // The full name of the message in `options`.
  static std::string TypeName(const google::protobuf::Any& options);

 private:
  [[noreturn]] void ThrowNotFound(const google::protobuf::Any& options, const char* field,
                                  size_t kind) const;

  std::map<std::string, Entry> entries_;
  std::map<std::string, std::string> methods_;
  std::set<const PluginManifest*> loaded_;
};

}  // namespace outrider
