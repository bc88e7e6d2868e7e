#pragma once

#include <memory>

#include "kernels.h"
#include "outrider/context.h"
#include "setup.h"

namespace outrider::dflash {

// DFlash 2's selector, which orders a row's candidates by the guess before.
class Selector {
 public:
  static MemoryNeeds Needs(const Setup& setup, const DescribeContext& context);

  Selector(const Setup& setup, const CreateContext& context);

  // Returns Select::lists, valid until the next call.
  const Choices* Reorder(const Levels& levels, const Choices* ranked, const BlockOutputs& block,
                         Kernels& kernels);

 private:
  CodebookPorts ports_;
  std::unique_ptr<nn::Network> codebooks_;
  DeviceArray<Choices> lists_;
  RaggedRows rows_;
};

}  // namespace outrider::dflash
