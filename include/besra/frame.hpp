#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "besra/image.hpp"
#include "besra/options.hpp"
#include "besra/tensor.hpp"

namespace besra {

struct Rect {
  int left = 0, top = 0, width = 0, height = 0;
};

/// An image with its own way into the network.
struct Frame {
  ImageView image{};
  /// The part to look at. Results are still in pixels of the whole image.
  std::optional<Rect> crop{};
  /// On top of the model's. A new size is compiled when it is first met.
  PreprocessOptions preprocess{};
};

/// What an engine fixes for the frames of one input.
struct InputOptions {
  std::optional<Rect> crop{};
  PreprocessOptions preprocess{};
};

/// One input of a bare network: a tensor, or a frame for each item of the batch.
using Input = std::variant<Tensor, std::vector<Frame>>;

}  // namespace besra
