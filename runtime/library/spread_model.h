#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/internal/model.h"
#include "outrider/checkpoint.h"
#include "outrider/config.pb.h"
#include "runtime/library/rank_group.h"

namespace outrider {

struct LoadedShard {
  std::unique_ptr<Model> model;
  std::string fingerprint;
};

// A hash of a few bytes of every tensor, which tells two versions of a model apart.
std::string Fingerprint(const Checkpoint& checkpoint);

// Has the other ranks load their shards while `load_own` loads rank 0's, and returns a model whose
// calls reach them all. If any rank cannot load, or has other weights or another `config_json`, the
// job fails.
std::unique_ptr<Model> LoadSpreadModel(RankGroup& group, Device& device, const ModelConfig& config,
                                       const std::string& config_json, const ModelOptions& options,
                                       const WindowOptions& windows,
                                       const std::function<LoadedShard()>& load_own);

}  // namespace outrider
