#include <fmt/core.h>

#include <boost/test/unit_test.hpp>
#include <cstdlib>
#include <numeric>

#include "outrider/operations.h"
#include "tests/support/device_data.h"
#include "tests/support/engine_rig.h"
#include "tests/support/errors.h"
#include "tests/support/loaded_model.h"
#include "tests/support/test_device.h"

namespace outrider::test {
namespace {

// One text, whose logits are computed in every way that the engine might compute them.
class RowRig {
 public:
  struct Size {
    int length;
    int neighbours;
  };

  RowRig(Device& device, const ModelConfig& config, Size size)
      : device_(device), pages_(PagesFor(size.length + kMaxDraftNodes)) {
    const int page_count = 1 + static_cast<int>(pages_.size()) + size.neighbours;
    const int rows = std::max(size.length, size.neighbours + kMaxDraftNodes);
    model_ =
        LoadModel(device, config,
                  {{rows, rows, 1 + size.neighbours, size.length + kMaxDraftNodes}, page_count});
    std::iota(pages_.rbegin(), pages_.rend(), 1 + size.neighbours);
    text_ = GreedyRequest(0, size.length, 1, model_->Shape().vocabulary).prompt;
  }

  // Computes the text up to `end` in chunks, and returns the logits of `positions`, in order.
  HostMatrix Prefill(int end, int chunk, const std::vector<int>& positions) {
    HostMatrix all;
    for (int begin = 0; begin < end; begin += chunk) {
      ForwardBatch batch = Batch(0);
      for (int position = begin; position < std::min(end, begin + chunk); ++position) {
        if (std::ranges::count(positions, position) > 0) Score(batch);
        Add(batch, CausalRow(position), text_[position]);
      }
      const HostMatrix logits = DownloadMatrix(device_, model_->Forward(batch).logits);
      for (int row = 0; row < logits.rows; ++row) all.AddRow(logits[row]);
    }
    return all;
  }

  // `position` as the node at `depth` of a draft, with a wrong sibling before each node if `tree`.
  // Depth 0 is a decode row. The text's KV is as it was afterwards.
  HostMatrix AsDraft(int position, int depth, bool tree, int neighbours) {
    const int root = position - depth;
    ForwardBatch batch = Batch(neighbours);
    uint64_t path = 0;
    int node = 0;
    for (int level = 0; level <= depth; ++level, ++node) {
      if (tree && level > 0) {
        Add(batch, {root + level, root + node, root, path | uint64_t{1} << node}, 0);
        ++node;
      }
      path |= uint64_t{1} << node;
      if (level == depth) Score(batch);
      Add(batch, {root + level, root + node, root, path}, text_[root + level]);
    }
    const Matrix logits = model_->Forward(batch).logits;
    HostMatrix result = DownloadMatrix(device_, logits.Rows(logits.rows - 1, 1));
    if (tree) Recompute(root, std::min<int>(root + node, std::ssize(text_)));
    return result;
  }

 private:
  // Each neighbour has a page of its own, and asks for logits too.
  ForwardBatch Batch(int neighbours) const {
    ForwardBatch batch;
    for (PageId page = 1; page <= neighbours; ++page) {
      batch.layout.BeginGroup({&page, 1});
      Score(batch);
      Add(batch, CausalRow(0), text_[page % text_.size()]);
    }
    batch.layout.BeginGroup(pages_);
    return batch;
  }
  static void Score(ForwardBatch& batch) { batch.logit_rows.push_back(batch.layout.Size()); }
  static void Add(ForwardBatch& batch, const Row& row, TokenId token) {
    batch.layout.Add(row);
    batch.tokens.push_back(token);
  }
  void Recompute(int begin, int end) {
    ForwardBatch batch = Batch(0);
    for (int position = begin; position < end; ++position) {
      Add(batch, CausalRow(position), text_[position]);
    }
    model_->Forward(batch);
  }

  Device& device_;
  std::vector<PageId> pages_;
  std::vector<TokenId> text_;
  std::unique_ptr<Model> model_;
};

// Both sides of the first page and tile, and of every segment.
std::vector<int> BoundaryPositions(int length) {
  std::vector<int> positions = {7, 14, 15, 16, 62, 63, 64, 127, 128, 191, 192};
  for (int edge = 256; edge + 3 < length; edge += 256) {
    positions.insert(positions.end(), {edge - 2, edge - 1, edge, edge + 3});
  }
  return positions;
}

void CheckRows(RowRig& rig, RowRig::Size size, const HostMatrix& expected) {
  const std::vector<int> positions = BoundaryPositions(size.length);
  CheckIdentical("prefill in chunks", rig.Prefill(size.length, 67, positions), expected);
  // Over all positions, the neighbours take every row bucket up to their limit.
  int neighbours = 0;
  for (int i = 0; i < std::ssize(positions); ++i) {
    for (const auto& [depth, tree] : {std::pair{0, false}, {5, false}, {5, true}}) {
      for (const int others : {0, neighbours = 1 + (neighbours + 6) % size.neighbours}) {
        CheckIdentical(fmt::format("position {} at depth {} of a {}, beside {} others",
                                   positions[i], depth, tree ? "tree" : "chain", others),
                       rig.AsDraft(positions[i], depth, tree, others), expected.Rows(i, 1));
      }
    }
  }
  CheckIdentical("a row in the fullest batch", rig.AsDraft(positions[0], 0, false, size.neighbours),
                 expected.Rows(0, 1));
}

void CheckRowIndependence(const ModelConfig& config, RowRig::Size size) {
  for (const auto& device : TestDevices()) {
    BOOST_TEST_INFO_SCOPE(TypeName(device->ActivationType()));
    HostMatrix expected;
    {
      RowRig rig(*device, config, size);
      expected = rig.Prefill(size.length, size.length, BoundaryPositions(size.length));
      BOOST_TEST(!std::ranges::equal(expected[0], expected[1]));
      CheckRows(rig, size, expected);
    }
    if (device->Kind() != DeviceKind::kCuda) continue;
    BOOST_TEST_INFO_SCOPE("without graphs");
    const auto eager = MakeCudaDevice({device->ActivationType(), /*use_graphs=*/false});
    RowRig rig(*eager, config, size);
    CheckRows(rig, size, expected);
  }
}

// Keeps the weights dense, and notes what it is asked for.
class RecordingQuantizer final : public Quantizer {
 public:
  RecordingQuantizer(const QuantizerContext& context, std::vector<std::string>& modules)
      : device_(context.device), use_(context.use), modules_(modules) {}

  std::unique_ptr<Linear> Load(const WeightRequest& request) override {
    std::vector<StoredTensor> parts;
    for (const WeightModule& module : request.stack.modules) {
      modules_.push_back(module.name);
      parts.push_back(request.Weights(module));
    }
    return device_.Ops().LoadMatrix(parts, use_);
  }

 private:
  Device& device_;
  LinearUse use_;
  std::vector<std::string>& modules_;
};

BOOST_AUTO_TEST_SUITE(model)

BOOST_AUTO_TEST_CASE(LogitsAreBitIdenticalAsPrefillDecodeOrDraftRows) {
  for (const int head_dim : {64, 128}) {
    EngineRig rig;
    const std::string folder = rig.WriteModel({.vocabulary = 203, .head_dim = head_dim});
    CheckRowIndependence(ModelAt(folder, ModelConfig::DUMMY), {.length = 530, .neighbours = 70});
  }
}

// The same at full size, for the model in OUTRIDER_TEST_MODEL. With no weights there, they are
// dummy.
BOOST_AUTO_TEST_CASE(AndForAGivenModel, *boost::unit_test::precondition([](auto) {
                       return std::getenv("OUTRIDER_TEST_MODEL") != nullptr;
                     })) {
  const char* folder = std::getenv("OUTRIDER_TEST_MODEL");
  const bool real = std::filesystem::exists(std::filesystem::path(folder) / "model.safetensors");
  CheckRowIndependence(ModelAt(folder, real ? ModelConfig::SAFETENSORS : ModelConfig::DUMMY),
                       {.length = 2100, .neighbours = 256});
}

BOOST_AUTO_TEST_CASE(AQuantizerMakesEveryMatrixOfTheLayers) {
  std::vector<std::string> modules;
  EngineRig rig;
  rig.plugins.Add(QuantizerFactory{"test.Quantizer", [](auto&&...) { return QuantizerNeeds{}; },
                                   [&](const auto& /*options*/, const QuantizerContext& context) {
                                     return std::make_unique<RecordingQuantizer>(context, modules);
                                   }},
                  "the test");
  rig.config.mutable_model()->mutable_quantizer()->set_type_url(
      "type.googleapis.com/test.Quantizer");
  const std::vector<Request> requests = MixedRequests(2);
  CheckSameTokens(rig.Run(requests), EngineRig().Run(requests));
  BOOST_REQUIRE(std::ssize(modules) == 14);
  BOOST_TEST(modules.front() == "model.layers.0.self_attn.q_proj");
  BOOST_TEST(modules.back() == "model.layers.1.mlp.down_proj");
}

// Or a benchmark's drafts and prompts would read fewer experts than a real model's.
BOOST_AUTO_TEST_CASE(ADeepDummyMixtureSpreadsALongTextsRowsOverItsExperts) {
  constexpr int kRows = 4;
  EngineRig rig({.vocabulary = 1024, .layers = 24});
  rig.With(R"(hf_overrides: '{"architectures": ["Qwen3MoeForCausalLM"], "num_experts": 32, '
      '"num_experts_per_tok": 4, "moe_intermediate_size": 64, "norm_topk_prob": true}')");
  rig.With(fmt::format("engine {{ max_num_seqs: 1 max_num_batched_tokens: {} }}", kRows));
  std::vector<double> shares;
  rig.after_step = [&](Engine& engine, auto /*progress*/) {
    shares.push_back(engine.LastStep().times.expert_share);
  };
  rig.RunOne(GreedyRequest(0, 60 * kRows, 1, 1024));
  BOOST_REQUIRE(shares.size() == 60);
  const double later = std::reduce(shares.begin() + 40, shares.end()) / 20;
  BOOST_TEST(later > 0.9 * (ExpertShape{32, 4}.ShareChosenBy(kRows)));
}

BOOST_AUTO_TEST_CASE(APassBeyondItsLimitsIsRefused) {
  EngineRig rig;
  const auto device = std::move(TestDevices().front());
  const auto model = LoadModel(*device, rig.config.model(), {{8, 2, 1, 32}, 3});
  const auto refused = [&](int rows, const std::vector<int32_t>& logit_rows, PageId page,
                           std::string_view part) {
    ForwardBatch batch = {.tokens = std::vector<TokenId>(rows), .logit_rows = logit_rows};
    batch.layout.BeginGroup({&page, 1});
    for (int position = 0; position < rows; ++position) batch.layout.Add(CausalRow(position));
    CheckError([&] { model->Forward(batch); }, {part});
  };
  refused(9, {}, 1, "9 rows");
  refused(4, {0, 1, 2}, 1, "logits of at most 2");
  refused(4, {4}, 1, "its own rows");
  refused(4, {}, 3, "no KV page 3");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
