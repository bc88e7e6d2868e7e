#include "server/setup/assembly/engine_settings.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>

#include "outrider/error.h"
#include "runtime/cuda/cuda_device.h"
#include "runtime/models/model_blueprint.h"

namespace outrider {
namespace {

constexpr int kDeepDraftDepth = 32;

int InRange(const char* field, int value, int least, int most) {
  if (value < least || value > most) {
    throw Error(fmt::format("{} must be from {} to {}, not {}", field, least, most, value));
  }
  return value;
}

EngineConfig::Precision DtypeInUse(const EngineConfig& config, const ModelShape& target) {
  if (config.dtype() != EngineConfig::AUTO) return config.dtype();
  return target.stored_type == DType::kFloat16 && !OverflowsFloat16(target)
             ? EngineConfig::FLOAT16
             : EngineConfig::BFLOAT16;
}

void CheckDtypes(const EngineConfig& config, const ModelShape& target) {
  if (config.dtype() == EngineConfig::FP8) {
    throw Error("dtype cannot be fp8: see --quantization for weights, and --kv-cache-dtype for KV");
  }
  const EngineConfig::Precision in_use = DtypeInUse(config, target);
  const EngineConfig::Precision kv = config.kv_cache_dtype();
  if (kv == EngineConfig::AUTO || kv == EngineConfig::FP8 || kv == in_use) return;
  const auto name = [](EngineConfig::Precision type) {
    return boost::to_lower_copy(EngineConfig::Precision_Name(type));
  };
  throw Error(fmt::format("kv_cache_dtype must be auto, fp8 or the model's dtype, {}, not {}",
                          name(in_use), name(kv)));
}

int RowsOnGpu(const ModelShape& target) {
  constexpr int kUsualRows = 2048;
  constexpr int64_t kElementBytes = 2;
  // A chunk has KV in the layers with a window too, until its pass is over. Where that is large, so
  // is the model, and a shorter chunk keeps the GPU as busy.
  constexpr int64_t kMostWindowBytes = 1 << 30;
  const AttentionShape& attention = target.attention;
  const int64_t sliding = attention.Layers() - std::ranges::count(attention.windows, 0);
  const int64_t window_bytes = sliding * attention.KvWidth() * 2 * kElementBytes;
  if (window_bytes * kUsualRows > kMostWindowBytes) return kUsualRows / 2;

  // An expert has only a share of the rows, so a mixture gets more while they take little memory.
  constexpr int kMostRows = 8192;
  constexpr int kRowsOfExpert = 512;
  constexpr int64_t kMostMixtureBytes = 768 << 20;
  const ExpertShape& experts = target.experts;
  const int64_t row_bytes =
      window_bytes + kElementBytes * experts.choices * (target.hidden + 3 * experts.intermediate);
  int rows = kUsualRows;
  while (rows < kMostRows && rows * experts.choices < kRowsOfExpert * experts.count &&
         row_bytes * rows * 2 <= kMostMixtureBytes) {
    rows *= 2;
  }
  return rows;
}

}  // namespace

DeviceSpec GpuSpec(const EngineConfig& config, const ModelShape& target) {
  if (config.dtype() == EngineConfig::FLOAT32) {
    throw Error("dtype float32 runs only on the CPU; the GPU takes bfloat16 or float16");
  }
  CheckDtypes(config, target);
  const bool half = DtypeInUse(config, target) == EngineConfig::FLOAT16;
  if (half && OverflowsFloat16(target)) {
    throw Error(target.architecture + " overflows dtype float16; use bfloat16");
  }
  return {DeviceKind::kCuda, half ? DType::kFloat16 : DType::kBFloat16};
}

DeviceSpec ChooseDevice(const EngineConfig& config, const ModelShape& target) {
  if (config.device() != EngineConfig::CPU) {
    const auto obstacle = WhyNoCuda();
    if (!obstacle) return GpuSpec(config, target);
    if (config.device() == EngineConfig::CUDA) throw Error("cannot use the GPU: " + *obstacle);
  }
  CheckDtypes(config, target);
  return {DeviceKind::kCpu, DType::kFloat32};
}

void ExplainUseOfCpu(const EngineConfig& config) {
  if (config.device() != EngineConfig::CPU) {
    const std::string obstacle = WhyNoCuda().value_or("");
    if (MachineHasGpu()) {
      spdlog::warn("This machine's GPU cannot be used: {}", obstacle);
      spdlog::warn(
          "Using the CPU, which is far slower. Give --device cpu if that is meant, or "
          "--device cuda to stop instead");
    } else {
      spdlog::info("Using the CPU: {}", obstacle);
    }
  }
  if (config.dtype() == EngineConfig::BFLOAT16 || config.dtype() == EngineConfig::FLOAT16) {
    spdlog::info("dtype has no effect on the CPU, which computes in float32");
  }
}

DeviceOptions ChooseDeviceOptions(const EngineConfig& config, const Placement& placement) {
  if (config.has_cpu_threads()) InRange("cpu_threads", config.cpu_threads(), 1, 1024);
  return {!config.enforce_eager(), config.cpu_threads(), placement.local_rank,
          placement.local_ranks};
}

// Logits are the largest buffer.
int PlainLogitRows(const PassLimits& pass) {
  return std::min(pass.rows, std::max(pass.requests, 4 * kMaxDraftNodes));
}

Limits ChooseLimits(const Config& config, DeviceKind device, const ModelShape& target) {
  const EngineConfig& engine = config.engine();
  const bool gpu = device == DeviceKind::kCuda;
  Limits limits;
  PassLimits& pass = limits.pass;

  pass.context = engine.has_max_model_len() ? engine.max_model_len() : target.context;
  if (pass.context < 2 || pass.context > target.context) {
    throw Error(fmt::format("max_model_len must be from 2 to the model's context of {}, not {}",
                            target.context, pass.context));
  }
  pass.requests = gpu ? 256 : 16;
  if (engine.has_max_num_seqs()) {
    pass.requests = InRange("max_num_seqs", engine.max_num_seqs(), 1, 16384);
  }
  pass.rows = std::max(gpu ? RowsOnGpu(target) : 512, pass.requests);
  if (engine.has_max_num_batched_tokens()) {
    // Every running request must be able to decode.
    const int least = engine.has_max_num_seqs() ? pass.requests : 1;
    pass.rows = InRange("max_num_batched_tokens", engine.max_num_batched_tokens(), least, 1 << 18);
    pass.requests = std::min(pass.requests, pass.rows);
  }

  const int depth = engine.has_num_speculative_tokens() ? engine.num_speculative_tokens() : 5;
  InRange("num_speculative_tokens", depth, 1, kMaxDraftNodes - 1);
  limits.draft_depth = depth;
  if (!engine.has_num_speculative_tokens()) limits.deep_draft_depth = kDeepDraftDepth;
  const int chain = config.proposers().empty() ? 1 : depth + 1;
  pass.logit_rows = std::clamp(pass.requests * chain, PlainLogitRows(pass), pass.rows);
  if (engine.has_max_logit_rows()) {
    const int rows = InRange("max_logit_rows", engine.max_logit_rows(), 1, 1 << 18);
    pass.logit_rows = std::clamp(rows, pass.requests, pass.rows);
  }
  return limits;
}

std::vector<LoadLimit> ChooseLoadLimits(const EngineConfig& config) {
  std::vector<LoadLimit> limits;
  for (const DraftLimit& limit : config.draft_limits()) {
    const int least = limits.empty() ? 1 : limits.back().from_running + 1;
    limits.push_back({InRange("draft_limits.from_running_requests", limit.from_running_requests(),
                              least, 1 << 30),
                      InRange("draft_limits.max_draft_tokens", limit.max_draft_tokens(), 0,
                              kMaxDraftNodes - 1)});
  }
  return limits;
}

}  // namespace outrider
