#pragma once

#include <array>
#include <optional>
#include <vector>

#include "backends/cuda/plan/fusion.hpp"

namespace besra::cuda {

/// Where, and as what, a stored value lies: a View, with the buffer's element type. In a batch,
/// each image's rows follow those of the image before, and constants are common to all.
struct Place {
  /// As in a ConvOperand.
  struct Part {
    int64_t band_stride = 0;
    int64_t band = 1;
    int64_t map_row_stride = 0;
  };

  bool is_stored = false;
  int buffer = -1;  ///< -1 for constants.
  DType dtype = DType::kF32;
  int64_t offset = 0;
  int64_t row_stride = 0;
  int64_t image_stride = 0;
  bool is_padded = false;  ///< Nothing lies between the end of a row and the start of the next.

  // Only convolutions meet places with these.
  /// It lies so within a larger value, by whose name it is read: see direct_results.hpp.
  std::optional<Part> part{};
  /// The place is that of a smaller map, each of whose pixels stands for so many rows and columns.
  std::array<int, 2> upsampling{1, 1};
};

struct Layout {
  std::vector<Place> places;              ///< By ValueId.
  std::vector<std::size_t> buffer_bytes;  ///< For one image; 0 where nothing is stored.
};

/// Chooses FP16 or FP32 for each buffer, and pads rows for the convolutions. The graph's inputs and
/// outputs stay dense and of their own type, except for `free_input`, which may be kNoValue.
Layout lay_out(const Graph& graph, const Storage& storage, const Fusion& fusion,
               const HalfRange& range, ValueId free_input);

inline int64_t row_length(const Shape& shape) { return shape.empty() ? 1 : shape.back(); }

/// In elements, for each axis.
Shape strides_of(const Shape& shape, const Place& place);

}  // namespace besra::cuda
