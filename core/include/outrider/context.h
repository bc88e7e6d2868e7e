// What a plugin is given at start. A context lasts for one call; what it refers to outlives the
// plugin.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>

#include "outrider/counters.h"
#include "outrider/device.h"
#include "outrider/device_sizes.h"
#include "outrider/model.h"
#include "outrider/model_source.h"
#include "outrider/rows.h"
#include "outrider/sampler.h"

namespace outrider {

struct Limits {
  // Of the target's pass. A request's slot is below `pass.requests`.
  PassLimits pass;
  // The most tokens that a draft may run ahead of its root. At least 1, even with no proposer.
  int draft_depth = 0;
  // If it is more, the same for drafts whose depth costs no pass: those from predictions, from
  // grammars, and from a proposer with ProposerNeeds::drafts_deep.
  int deep_draft_depth = 0;

  int DeepestDraft() const { return std::max(draft_depth, deep_draft_depth); }
};

// For saying what a plugin needs, with no device and no weights. The limits on the context and on
// requests may still fall.
struct DescribeContext {
  Limits limits;
  DeviceKind device_kind;
  DType activation_type;
  ModelSource& target_source;
  ModelCatalog& models;
  const DeviceSizes& sizes;
};

// For plugins that work on the device.
struct CreateContext : DescribeContext {
  Device& device;
  Model& target;
  // Good for pass.logit_rows rows of the target's vocabulary. Shared by all plugins.
  Sampler& sampler;
  // Pages in the pool, kNullPage included. A proposer's KV uses the ids in RequestState::pages.
  int page_count;
  // As many of those pages as ProposerNeeds::spare_pages asks for, which no request has.
  std::span<const PageId> spare_pages = {};
  // Where the pool lies, if it is borrowed: see ProposerNeeds::borrows_pages.
  std::byte* kv_memory = nullptr;
  std::shared_ptr<Counters> counters = std::make_shared<Counters>();
};

// For plugins that only keep books on the host.
struct HostContext {
  Limits limits;
  // Pages in the pool, kNullPage included.
  int page_count = 0;
  // The most ProposerNeeds::lookahead_tokens: a page may serve another request only if this many
  // tokens after it are the same too.
  int lookahead_tokens = 0;
  // Null stands for a device that pads no rows.
  const DeviceSizes* sizes = nullptr;
  // Whether the target has recurrent layers, whose states make each request cost time.
  bool has_states = false;
  // Whether a proposer's KV takes pages of this pool: see ProposerNeeds::borrows_pages.
  bool lends_pages = false;
  std::shared_ptr<Counters> counters = std::make_shared<Counters>();
};

}  // namespace outrider
