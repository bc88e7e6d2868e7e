#include "core/loader/plugin_registry.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <google/protobuf/stubs/logging.h>

#include <boost/dll/shared_library.hpp>
#include <cstdlib>
#include <string_view>
#include <vector>

namespace outrider {
namespace {

constexpr const char* kEntryPoint = "outrider_plugin";

// outrider_add_plugin adds it.
constexpr const char* kProtoText = "outrider_plugin_proto";

struct Library {
  const PluginManifest& manifest;
  std::string_view proto;
};

// Protobuf aborts inside dlopen if a library defines a message or a file again. No exception can
// leave there, so while this lives the process ends with a message that names the library.
class ExitOnClash {
 public:
  explicit ExitOnClash(const std::filesystem::path& library)
      : usual_(google::protobuf::SetLogHandler(&Exit)) {
    loading = &library;
  }
  ExitOnClash(const ExitOnClash&) = delete;
  ExitOnClash& operator=(const ExitOnClash&) = delete;
  ~ExitOnClash() {
    google::protobuf::SetLogHandler(usual_);
    loading = nullptr;
  }

 private:
  static void Exit(google::protobuf::LogLevel level, const char* /*file*/, int /*line*/,
                   const std::string& message) {
    if (level < google::protobuf::LOGLEVEL_ERROR || loading == nullptr) return;
    fmt::print(
        stderr,
        "outrider: {}: its options clash with those of a plugin that is loaded already: {}\n",
        loading->string(), message);
    std::_Exit(EXIT_FAILURE);
  }

  // The handler takes no argument of ours.
  static inline thread_local const std::filesystem::path* loading = nullptr;
  google::protobuf::LogHandler* usual_;
};

Library Open(const std::filesystem::path& file) {
  namespace dll = boost::dll;
  // Protobuf keeps pointers into a library for as long as the process lives.
  const auto never_unload = static_cast<dll::load_mode::type>(RTLD_NODELETE);
  const ExitOnClash exit_on_clash(file);
  dll::shared_library library;
  dll::fs::error_code error;
  library.load(file.string(), error,
               dll::load_mode::rtld_now | dll::load_mode::search_system_folders | never_unload);
  if (error) {
    const char* reason = dlerror();
    throw Error(fmt::format("{}: cannot be loaded as a plugin: {}", file.string(),
                            reason != nullptr ? reason : error.message()));
  }
  if (!library.has(kEntryPoint)) {
    throw Error(fmt::format("{}: not an Outrider plugin: it has no OUTRIDER_PLUGIN entry point",
                            file.string()));
  }
  return {*library.get<const PluginManifest*()>(kEntryPoint)(),
          library.has(kProtoText) ? library.get<const char*()>(kProtoText)() : ""};
}

void CheckCompatible(const PluginManifest& manifest, const std::filesystem::path& file) {
  if (manifest.sdk_version != kSdkVersion) {
    throw Error(fmt::format("{}: built for SDK version {}, but this Outrider has {}; rebuild it",
                            file.string(), manifest.sdk_version, kSdkVersion));
  }
  if (std::string_view(manifest.toolchain) != kToolchain) {
    throw Error(fmt::format("{}: built with {}, but this Outrider with {}; rebuild it",
                            file.string(), manifest.toolchain, kToolchain));
  }
}

}  // namespace

void PluginRegistry::Load(const std::filesystem::path& library) {
  const auto [manifest, proto] = Open(library);
  if (loaded_.contains(&manifest)) return;
  CheckCompatible(manifest, library);

  std::vector<AnyFactory> factories;
  manifest.add_factories(factories);
  for (const AnyFactory& factory : factories) Add(factory, library, proto);
  loaded_.insert(&manifest);
}

void PluginRegistry::Add(const AnyFactory& factory, const std::filesystem::path& library,
                         std::string_view proto) {
  const std::string type = std::visit([](const auto& f) { return f.options_type; }, factory);
  const auto [entry, added] = entries_.try_emplace(type, Entry{factory, library, proto});
  if (!added) {
    throw Error(fmt::format("{}: its options type {} is already taken by {}", library.string(),
                            type, entry->second.library.string()));
  }
  const auto* proposer = std::get_if<ProposerFactory>(&factory);
  if (proposer == nullptr || proposer->method.empty()) return;
  if (const auto [owner, claimed] = methods_.try_emplace(proposer->method, type); !claimed) {
    throw Error(fmt::format("{}: its method {} is already taken by {}", library.string(),
                            proposer->method, entries_.at(owner->second).library.string()));
  }
}

std::string PluginRegistry::TypeName(const google::protobuf::Any& options) {
  const std::string& url = options.type_url();
  return url.substr(url.rfind('/') + 1);
}

void PluginRegistry::ThrowNotFound(const google::protobuf::Any& options, const char* field,
                                   size_t kind) const {
  std::vector<std::string> choices;
  for (const auto& [type, entry] : entries_) {
    if (entry.factory.index() == kind) choices.push_back(type);
  }
  throw Error(
      fmt::format("config field {}: no loaded plugin of this kind takes options of type "
                  "'{}'; the choices are [{}]",
                  field, TypeName(options), fmt::join(choices, ", ")));
}

}  // namespace outrider
