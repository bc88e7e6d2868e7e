// What every model does for the engine and the runtime, beyond the SDK.
#pragma once

#include <array>
#include <cstdint>

#include "outrider/model.h"

namespace outrider {

class InternalAttention;
class InternalLinear;
namespace nn {
class KvCaches;
}

// For a target with sliding windows.
struct WindowOptions {
  // Whether layers with a window may keep their KV in pages of their own.
  bool gives_back = false;
  // What proposers keep for each token of the pool, which decides how large its pages should be.
  int64_t other_bytes_per_token = 0;
};

inline constexpr int kMostWindowParts = 15;

// Says which other pages of the pool hold what layers with a window keep of a page's tokens. Rows
// and moves name only `page`. A row may see it in such a layer only while it has them.
struct WindowPage {
  PageId page = kNullPage;
  // Whether all of them must first be zeroed, since they held something else.
  bool is_new = false;
  // As many count as the target's pages have. They are kNullPage once they are given back.
  std::array<PageId, kMostWindowParts> parts = {};
};

class InternalModel : public Model {
 public:
  // Tells it which rows of the last Forward, whose layout is `rows`, stand as their requests' text:
  // `kept`, in rising order. The KV of an accepted path then lies where plain text would have it,
  // and its tentative rows are in the recurrent state.
  virtual void Accept(const RaggedRows& rows, std::span<const int32_t> kept);

  // What the output head would read for each row of the last Forward, valid until the next. A row
  // that is finite here has finite KV. The caller may overwrite it. Empty if it is not kept.
  virtual Matrix FinalStates() const { return {}; }
  // Its KV, if that is one pool on one device; else null.
  virtual InternalAttention* KvPool() { return nullptr; }
  // Its KV, if all of that is on one device; else null.
  virtual const nn::KvCaches* Caches() const { return nullptr; }
  // Its output matrix, if that is floats on one device; else null.
  virtual InternalLinear* OutputMatrix() { return nullptr; }
  // A page may be named once in a call.
  virtual void MapWindows(std::span<const WindowPage> /*pages*/) {}
  // Device memory with the share of its experts that the last Forward read; null if it has none.
  virtual const float* ExpertShare() const { return nullptr; }
};

// No plugin supplies a model, so each is one.
inline InternalModel& Internal(Model& model) { return static_cast<InternalModel&>(model); }

}  // namespace outrider
