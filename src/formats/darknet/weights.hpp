#pragma once

#include "core/file.hpp"
#include "core/tensor.hpp"

namespace besra::darknet {

/// The floats of a .weights or .wts file. Neither says where a layer's begin: the cfg does.
struct Weights {
  Tensor values;  ///< One-dimensional.
  /// In the order of a PyTorch state dict, as in a .wts file: a kernel, then bias or γ, β, μ, σ².
  bool torch_order = false;
  bool transposed_matrices = false;  ///< [connected] layers are stored as [in, out].
  bool by_alexeyab = false;          ///< That fork writes revision 5, and pjreddie's Darknet 0.
  int64_t header_bytes = 0;
  int64_t file_bytes = 0;
};

/// Reads either format, told apart by content. The values of a .weights file are not copied.
Weights read_weights(const Bytes& bytes);

}  // namespace besra::darknet
