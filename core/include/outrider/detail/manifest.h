// What OUTRIDER_PLUGIN expands to, and the loader reads. It is no part of the SDK: a plugin must
// not name anything in it, and it may change in any release.
#pragma once

#include <google/protobuf/any.pb.h>

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "outrider/context.h"
#include "outrider/error.h"
#include "outrider/kv_allocator.h"
#include "outrider/proposer.h"
#include "outrider/quantizer.h"
#include "outrider/scheduler.h"
#include "outrider/verifier.h"

namespace outrider {

// Makes one kind of `Product` from the options that select it.
template <typename ProductT, typename Needs, typename Describing, typename Creating>
struct Factory {
  using Product = ProductT;

  // The full name of its options message.
  std::string options_type;
  std::function<Needs(const google::protobuf::Any&, const Describing&)> describe;
  std::function<std::unique_ptr<Product>(const google::protobuf::Any&, const Creating&)> create;
  // What `method` calls it in --speculative-config. May be empty.
  std::string method;
  // Null if it recognizes no checkpoint.
  bool (*recognizes)(ModelSource& draft, ModelSource& target) = nullptr;
  // Of a scheduler. See RequestView::returned_pages.
  bool counts_returned_pages = false;

  template <std::derived_from<Product> Plugin>
  static Factory For() {
    using Options = typename Plugin::Options;
    const auto unpack = [](const google::protobuf::Any& packed) {
      Options options;
      if (!packed.UnpackTo(&options)) throw Error("damaged options for " + packed.type_url());
      return options;
    };
    std::string method;
    if constexpr (requires { Plugin::kMethod; }) method = Plugin::kMethod;
    decltype(recognizes) recognizer = nullptr;
    if constexpr (requires { recognizer = &Plugin::Recognizes; }) recognizer = &Plugin::Recognizes;
    bool counts = false;
    if constexpr (requires { Plugin::kCountsReturnedPages; }) counts = Plugin::kCountsReturnedPages;
    return {std::string(Options::descriptor()->full_name()),
            [unpack](const google::protobuf::Any& options, const Describing& context) -> Needs {
              if constexpr (requires { &Plugin::Describe; }) {
                return Plugin::Describe(unpack(options), context);
              } else {
                return {};
              }
            },
            [unpack](const google::protobuf::Any& options, const Creating& context) {
              return std::make_unique<Plugin>(unpack(options), context);
            },
            method,
            recognizer,
            counts};
  }
};

using ProposerFactory = Factory<Proposer, ProposerNeeds, DescribeContext, CreateContext>;
using VerifierFactory = Factory<Verifier, MemoryNeeds, DescribeContext, CreateContext>;
using SchedulerFactory = Factory<Scheduler, MemoryNeeds, DescribeContext, HostContext>;
using KVAllocatorFactory = Factory<KVAllocator, MemoryNeeds, DescribeContext, HostContext>;
using QuantizerFactory =
    Factory<Quantizer, QuantizerNeeds, QuantizerDescribeContext, QuantizerContext>;
using AnyFactory = std::variant<ProposerFactory, VerifierFactory, SchedulerFactory,
                                KVAllocatorFactory, QuantizerFactory>;

// The factory for whichever interface `Plugin` implements.
template <typename Plugin, size_t kKind = 0>
AnyFactory MakeFactory() {
  using Candidate = std::variant_alternative_t<kKind, AnyFactory>;
  if constexpr (std::derived_from<Plugin, typename Candidate::Product>) {
    return Candidate::template For<Plugin>();
  } else {
    return MakeFactory<Plugin, kKind + 1>();
  }
}

template <typename... Plugins>
void AddFactories(std::vector<AnyFactory>& factories) {
  (factories.push_back(MakeFactory<Plugins>()), ...);
}

// Rises whenever compiled plugins must be rebuilt.
inline constexpr uint32_t kSdkVersion = 4;

#define OUTRIDER_QUOTE(text) #text
#define OUTRIDER_QUOTE_VALUE(macro) OUTRIDER_QUOTE(macro)
#if defined(_LIBCPP_VERSION)
#define OUTRIDER_STANDARD_LIBRARY "libc++"
#elif defined(_GLIBCXX_DEBUG)
#define OUTRIDER_STANDARD_LIBRARY "libstdc++ in debug mode"
#else
#define OUTRIDER_STANDARD_LIBRARY "libstdc++ ABI " OUTRIDER_QUOTE_VALUE(_GLIBCXX_USE_CXX11_ABI)
#endif

// What decides the layout of the C++ objects that cross into a plugin.
inline constexpr const char* kToolchain =
    OUTRIDER_STANDARD_LIBRARY ", Protobuf " OUTRIDER_QUOTE_VALUE(GOOGLE_PROTOBUF_VERSION);

// What a library's one C entry point, outrider_plugin, returns. The first two fields never move,
// and the rest is used only if they match.
struct PluginManifest {
  uint32_t sdk_version;
  const char* toolchain;
  void (*add_factories)(std::vector<AnyFactory>&);
};

}  // namespace outrider
