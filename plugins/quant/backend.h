// What each device does for the quantizers. All of it throws DeviceError if the device fails.
#pragma once

#include <algorithm>
#include <memory>

#include "format.h"
#include "outrider/error.h"
#include "outrider/quantizer.h"
#include "reordering.h"
#include "source.h"

namespace outrider::quant {

// A matrix in the device's own layout, filled module by module.
class QuantizedLinear : public Linear {
 public:
  // `routing` has no experts for a plain matrix.
  QuantizedLinear(const MatrixFormat& format, const ExpertRouting& routing, DType activation_type,
                  const LinearUse& use)
      : format_(format), routing_(routing), activation_type_(activation_type), use_(use) {}

  // Queues the packing of a module into one matrix's outputs from `first_output` on.
  virtual void Store(const Source& source, int matrix, int first_output) = 0;
  // Call it once all modules are stored.
  virtual void Finish() {}

  void Apply(const Matrix& in, const Matrix& out) final {
    CheckShapes(in, out);
    if (in.rows > 0) Multiply(in, out);
  }

 protected:
  const MatrixFormat& Format() const { return format_; }
  const ExpertRouting& Routing() const { return routing_; }
  bool HasExperts() const { return routing_.experts > 0; }
  void CheckShapes(const Matrix& in, const Matrix& out) const {
    const int choices = std::max(routing_.choices, 1);
    if (in.type != activation_type_ ||
        out.type != (use_.float_output ? DType::kFloat32 : in.type) ||
        in.columns != format_.inputs || out.columns != format_.outputs ||
        (out.rows != in.rows && out.rows != in.rows * choices) ||
        out.rows > use_.max_rows * choices) {
      throw Error("a quantized Linear's input or output has the wrong type or shape");
    }
  }

 private:
  virtual void Multiply(const Matrix& in, const Matrix& out) = 0;

  MatrixFormat format_;
  ExpertRouting routing_;
  DType activation_type_;
  LinearUse use_;
};

// It outlives its Linears.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::unique_ptr<QuantizedLinear> MakeLinear(const MatrixFormat& format,
                                                      const ExpertRouting& routing) = 0;
  // Queues the filling of source.fitted.
  virtual void Fit(const Source& source) = 0;
  virtual void Reorder(const Reordering& reordering) = 0;
};

std::unique_ptr<Backend> MakeCpuBackend(const QuantizerContext& context);
// Only in a build with CUDA.
std::unique_ptr<Backend> MakeCudaBackend(const QuantizerContext& context);

}  // namespace outrider::quant
