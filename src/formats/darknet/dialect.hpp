#pragma once

#include <string_view>

#include "formats/darknet/cfg.hpp"

namespace besra::darknet {

/// Who gives a cfg its meaning. PyTorch projects reuse the syntax, but not all of its rules.
struct Dialect {
  enum Kind { kDarknet, kYolor, kYolov5 };

  Kind kind = kDarknet;
  float epsilon = 1e-5F;  ///< Of batch normalisation.
  std::string_view note;
  /// pjreddie's [batchnorm] stores no β. Only the weights' size can tell.
  bool batchnorm_has_bias = true;
};

/// Tells the dialect from the sections and keys, and from whether the weights came from PyTorch.
Dialect tell_dialect(const Cfg& cfg, bool torch_weights);

}  // namespace besra::darknet
