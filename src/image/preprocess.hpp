#pragma once

#include <array>

#include "besra/image.hpp"
#include "besra/options.hpp"
#include "core/isa.hpp"
#include "core/thread_pool.hpp"

namespace besra {

/// How an image becomes a network's input.
struct Preprocess {
  /// How a scaled side becomes a whole number of pixels: kNearestEven for the YOLO letterbox, and
  /// kDown for YOLOX, for Darknet's letterbox and for the long side of DETR.
  enum class Rounding { kNearestEven, kDown };

  /// The input's size. It is 0x0 where it follows each image, by the six fields below.
  Size size;
  int short_side = 0;       ///< The shorter side is scaled to this...
  int long_side_limit = 0;  ///< ...or less, so that the longer one stays within this.
  int size_multiple = 1;    ///< The right and the bottom are padded to a multiple of this.
  Size fit_within;          ///< In place of `short_side`: the image is scaled to fit this.
  Size stretch_to;          ///< In place of `short_side`: the image is stretched to this.
  int side_multiple = 1;    ///< Before padding, each side shrinks to a multiple of this.
  /// With `size`, and in place of `resize`: the image is scaled by `short_side`, and its middle is
  /// cut out, as for classifiers.
  bool center_crop = false;
  /// The same, but the scaled image is padded to `size` at the right and the bottom.
  bool pads_to_size = false;
  /// If set, `size` is the largest input: a letterbox is padded only to a multiple of this.
  int pad_stride = 0;
  /// Set where the graph resizes its input from this size to `size`. A detector leaves those nodes
  /// out, so that the image is resized once, and by the model's own rule.
  Size graph_size;

  ResizeMode resize = ResizeMode::kLetterbox;
  Rounding rounding = Rounding::kNearestEven;
  Interpolation interpolation = Interpolation::kBilinear;
  int channels = 3;  ///< 3, or 1 for grey.
  ColorOrder color = ColorOrder::kRgb;
  // In the order of `color`, on pixels from 0 to 255. The input is (pixel - mean) / std.
  std::array<float, 3> pad{114, 114, 114};
  std::array<float, 3> mean{0, 0, 0};
  std::array<float, 3> std{255, 255, 255};
};

/// Where one image lies in the network's input. The way there and the way back both use it, so
/// they cannot round differently.
struct Placement {
  Size source;
  Size input;
  Size resized;
  int left = 0;  ///< Negative where the input shows only a part of the resized image.
  int top = 0;
  /// A source coordinate is (input coordinate - left or top) / scale.
  float scale_x = 1;
  float scale_y = 1;
};

Placement place(const Preprocess& preprocess, Size source);

/// `base` with what the user set. Throws kInvalidArgument for values that make no sense.
Preprocess overridden(Preprocess base, const PreprocessOptions& options);

/// Checks the view, and fills in the pitches and planes that it leaves out.
ImageView resolved(const ImageView& view);

/// Converts, resizes, pads and normalises in one pass, to floats in [H, W, channels] order.
/// A thread keeps its scratch memory, so only a call that needs more than before allocates.
void preprocess_image(const ImageView& image, const Preprocess& preprocess,
                      const Placement& placement, float* output, ThreadPool& pool);
/// The same on the given instruction set.
void preprocess_image(const ImageView& image, const Preprocess& preprocess,
                      const Placement& placement, float* output, ThreadPool& pool, Isa isa);

}  // namespace besra
