// How a shared library offers plugins. For each class that derives from one of the five interfaces:
//
//   class Lookup : public outrider::HostProposer {
//    public:
//     using Options = acme::LookupConfig;  // A Protobuf message, whose type selects this class.
//     static constexpr const char* kMethod = "lookup";  // Optional: a proposer's name in flags.
//     static ProposerNeeds Describe(const Options&, const DescribeContext&);  // Optional.
//     static bool Recognizes(ModelSource& draft, ModelSource& target);  // Optional, see below.
//     Lookup(const Options&, const CreateContext&);
//   };
//   OUTRIDER_PLUGIN(Lookup)  // Once in a library, with all of its classes.
//
// Describe and the constructor throw Error to refuse their options, which stops the start.
//
// A proposer whose options have a ModelConfig `model` gets any draft model that it Recognizes as
// its own kind, whether or not it then fits. With dummy weights, the checkpoint has no Names.
#pragma once

#include "outrider/context.h"
#include "outrider/detail/manifest.h"
#include "outrider/error.h"
#include "outrider/kv_allocator.h"
#include "outrider/proposer.h"
#include "outrider/quantizer.h"
#include "outrider/scheduler.h"
#include "outrider/verifier.h"

#define OUTRIDER_PLUGIN(...)                                                                      \
  extern "C" [[gnu::visibility("default")]] const ::outrider::PluginManifest* outrider_plugin() { \
    static constexpr ::outrider::PluginManifest kManifest = {                                     \
        ::outrider::kSdkVersion, ::outrider::kToolchain, &::outrider::AddFactories<__VA_ARGS__>}; \
    return &kManifest;                                                                            \
  }
