#include "runtime/checkpoint/dummy_checkpoint.h"

#include "tests/support/errors.h"

namespace outrider::test {
namespace {

StoredTensor MakeUp(const std::string& name, const std::vector<int64_t>& shape, uint64_t seed = 1) {
  return MakeDummyCheckpoint(DType::kFloat16, seed)->GetFloats(name, shape);
}

BOOST_AUTO_TEST_SUITE(dummy_checkpoint)

BOOST_AUTO_TEST_CASE(MatricesHaveAVarianceOfOneOverTheirColumns) {
  const StoredTensor matrix = MakeUp("up_proj.weight", {1000, 100});
  BOOST_CHECK(matrix.type == DType::kFloat16);
  BOOST_TEST(matrix.bytes.empty());
  double sum = 0;
  double squares = 0;
  for (int64_t i = 0; i < matrix.Elements(); ++i) {
    const double value = matrix.dummy->At(i);
    sum += value;
    squares += value * value;
  }
  BOOST_TEST(std::abs(sum / 1e5) < 0.002);
  BOOST_TEST(squares / 1e5 == 0.01, boost::test_tools::tolerance(0.02));
}

BOOST_AUTO_TEST_CASE(NormsAreNearOneAndBiasesNearZero) {
  for (int i = 0; i < 64; ++i) {
    BOOST_TEST(std::abs(MakeUp("input_layernorm.weight", {64}).dummy->At(i) - 1) < 0.2);
    BOOST_TEST(std::abs(MakeUp("q_proj.bias", {64}).dummy->At(i)) < 0.05);
  }
}

BOOST_AUTO_TEST_CASE(ValuesFollowFromTheSeedAndTheName) {
  const float value = MakeUp("layers.12", {4, 4}).dummy->At(0);
  BOOST_TEST(MakeUp("layers.12", {4, 4}).dummy->At(0) == value);
  BOOST_TEST(MakeUp("layers.21", {4, 4}).dummy->At(0) != value);
  BOOST_TEST(MakeUp("layers.12", {4, 4}, 2).dummy->At(0) != value);
}

BOOST_AUTO_TEST_CASE(HasNoStoredTensors) {
  const auto checkpoint = MakeDummyCheckpoint(DType::kFloat32, 0);
  BOOST_TEST(!checkpoint->Has("lm_head.weight"));
  CheckError([&] { checkpoint->Get("d2t"); }, {"dummy", "d2t"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
