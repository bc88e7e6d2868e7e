// weights_probe FOLDER: prints each tensor's type, shape and bytes (in hex) as JSON.
#include <boost/algorithm/hex.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <iostream>

#include "outrider/error.h"
#include "runtime/checkpoint/weights.h"

int main(int /*argc*/, char** argv) try {
  const auto checkpoint = outrider::OpenWeights(argv[1]);
  boost::json::object tensors;
  for (const std::string& name : checkpoint->Names()) {
    const outrider::StoredTensor tensor = checkpoint->Get(name);
    const std::string bytes(reinterpret_cast<const char*>(tensor.bytes.data()),
                            tensor.bytes.size());
    tensors[name] = {{"type", static_cast<int>(tensor.type)},
                     {"shape", boost::json::array(tensor.shape.begin(), tensor.shape.end())},
                     {"bytes", boost::algorithm::hex_lower(bytes)}};
  }
  std::cout << boost::json::serialize(tensors) << '\n';
} catch (const outrider::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << "unexpected exception: " << error.what() << '\n';
  return 2;
}
