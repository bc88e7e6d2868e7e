#include <boost/test/unit_test.hpp>

#include "tests/server/setup/flags/flag_checks.h"

namespace outrider::test {
namespace {

BOOST_FIXTURE_TEST_SUITE(kv_flags, NoKeysInEnvironment)

BOOST_AUTO_TEST_CASE(Fp8HasVllmsNames) {
  CheckFlags("--kv-cache-dtype fp8", "engine { kv_cache_dtype: FP8 }");
  CheckFlags("--kv-cache-dtype fp8_e4m3 --calculate-kv-scales", "engine { kv_cache_dtype: FP8 }",
             {"the scales that the checkpoint stores"});
  CheckConfig("serve m --kv-cache-dtype-skip-layers 0 sliding_window",
              "model { path: 'm' kv_cache_dtype_skip_layers: ['0', 'sliding_window'] }");
}

BOOST_AUTO_TEST_CASE(ADraftMayHaveItsOwnType) {
  CheckFlags(
      "--kv-cache-dtype fp8 -sc.model d -sc.kv_cache_dtype auto",
      "engine { kv_cache_dtype: FP8 }" + DraftModel("model { path: 'd' kv_cache_dtype: AUTO }"));
  CheckFlags("-sc.model d -sc.kv_cache_dtype fp8",
             DraftModel("model { path: 'd' kv_cache_dtype: FP8 }"));
  CheckFlags("-sc.method ngram -sc.kv_cache_dtype fp8", Ngram(""), {"not in use"});
}

BOOST_AUTO_TEST_CASE(OtherQuantizedTypesAreRefusedByName) {
  CheckRefusals({{"serve m --kv-cache-dtype fp8_e5m2", "is E4M3, not 'fp8_e5m2'"},
                 {"serve m -sc.model d -sc.kv_cache_dtype fp8_e5m2", "is E4M3, not 'fp8_e5m2'"},
                 {"serve m --kv-cache-dtype nvfp4", "nvfp4"},
                 {"serve m --quantization-param-path scales.json", "the checkpoint stores"}});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
