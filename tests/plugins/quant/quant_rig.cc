#include "tests/plugins/quant/quant_rig.h"

#include <google/protobuf/text_format.h>

#include "server/setup/assembly/assembly.h"

namespace outrider::test {

void MemoryCheckpoint::Add(const std::string& name, DType type, std::vector<int64_t> shape,
                           std::span<const std::byte> bytes) {
  Entry& entry = tensors_[name];
  entry.bytes.assign(bytes.begin(), bytes.end());
  entry.tensor = {name, type, std::move(shape), entry.bytes};
}

void MemoryCheckpoint::AddFloats(const std::string& name, DType type, const HostMatrix& values) {
  Add(name, type, {values.rows, values.columns}, Encode(type, values.values));
}

std::vector<std::string> MemoryCheckpoint::Names() const {
  std::vector<std::string> names;
  names.reserve(tensors_.size());
  for (const auto& [name, entry] : tensors_) names.push_back(name);
  return names;
}

StoredTensor MemoryCheckpoint::Get(const std::string& name) const {
  if (!Has(name)) throw Error("there is no tensor " + name);
  return tensors_.at(name).tensor;
}

StoredTensor MemoryCheckpoint::GetFloats(const std::string& name,
                                         const std::vector<int64_t>& shape) const {
  StoredTensor tensor = Get(name);
  if (tensor.shape != shape || tensor.type > DType::kBFloat16)
    throw Error("tensor " + name + " has another shape or type");
  return tensor;
}

std::string QuantOptions(const std::string& name, const std::string& fields) {
  return fmt::format("[type.googleapis.com/outrider.quant.{}Config] {{ {} }}", name, fields);
}

QuantRig::QuantRig(Device& device, const Checkpoint& checkpoint, const QuantSetting& setting)
    : device_(device), setting_(setting) {
  const PluginRegistry plugins = LoadShippedPlugins();
  google::protobuf::Any options;
  BOOST_REQUIRE(google::protobuf::TextFormat::ParseFromString(setting.options, &options));
  const auto& factory = plugins.Find<QuantizerFactory>(options, "quantizer");
  const QuantizerDescribeContext context = {
      {&setting.stack, 1}, setting.use, device.Kind(), 2, setting.stored_format};
  needs = factory.describe(options, context).memory;
  quantizer_ = factory.create(options, QuantizerContext{context, device});
  linear_ = quantizer_->Load({checkpoint, setting.stack});
  for (const WeightModule& module : setting.stack.modules) outputs_ += module.outputs;
}

HostMatrix QuantRig::Apply(const HostMatrix& in, Layout layout) const {
  const DType type = device_.ActivationType();
  const FramedMatrix input(device_, type, in, layout);
  const FramedMatrix output(device_, setting_.use.float_output ? DType::kFloat32 : type, in.rows,
                            outputs_, layout);
  linear_->Apply(input.View(), output.View());
  return output.Read();
}

HostMatrix QuantRig::Weights() const {
  const int inputs = setting_.stack.inputs;
  HostMatrix weights(outputs_, inputs);
  for (int first = 0; first < inputs; first += setting_.use.max_rows) {
    HostMatrix units(std::min(setting_.use.max_rows, inputs - first), inputs);
    for (int row = 0; row < units.rows; ++row) units[row][first + row] = 1;
    const HostMatrix columns = Apply(units);
    for (int row = 0; row < units.rows; ++row) {
      for (int output = 0; output < outputs_; ++output)
        weights[output][first + row] = columns[row][output];
    }
  }
  return weights;
}

}  // namespace outrider::test
