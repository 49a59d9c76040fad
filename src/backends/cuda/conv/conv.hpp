#pragma once

// Convolutions on the GPU. Only conv_launch() needs a driver; tuning/tuner.hpp chooses among the
// tactics.
//
// A convolution is one launch and needs no scratch memory. Each kernel is fit for programmatic
// dependent launch: before its wait it reads only its weights, and it writes nothing.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/driver/launch.hpp"
#include "core/tensor.hpp"
#include "graph/ops.hpp"

namespace besra::cuda {

/// How an NHWC image lies in device memory.
struct ConvOperand {
  DType dtype = DType::kF16;  ///< kI8, kF16 or kF32.
  int64_t pixel_stride = 0;   ///< In elements; at least the channels.
  /// Whether the first element's address is a multiple of 16 bytes. Any view is right, but the fast
  /// kernels need this of the input, with a pixel stride that is such a multiple too.
  bool aligned = true;

  // Only an output may differ in these. All are in elements.
  /// From each image of the batch to the next, where it is a part of a larger tensor; otherwise 0.
  int64_t image_stride = 0;
  /// A part's channels may lie in bands of `band`, so far apart: a multiple of 16 of them, as after
  /// a depth-to-space, or 1 for planes of FP32.
  int64_t band_stride = 0;
  int64_t band = 1;
  int64_t row_stride = 0;  ///< Of a part whose rows do not follow each other; otherwise 0.

  /// The elements from the start of one image of that shape to the next.
  int64_t image_size(const Shape& shape) const {
    return image_stride != 0 ? image_stride : shape[1] * shape[2] * pixel_stride;
  }
  bool operator==(const ConvOperand&) const = default;
};

/// The pixel stride to give an FP16 image of up to this many channels, such as a network's input.
/// What lies past the channels is never used, so it may hold anything.
constexpr int64_t kStemPixelStride = 4;

/// An FP16 input is multiplied by FP16 weights, and an FP32 input by FP32 weights in true FP32.
/// Their sums are FP32. An INT8 input takes INT8 weights. The bias, the residual and the activation
/// are always applied in FP32, and each operand may be of any of the three types.
struct ConvProblem {
  op::Conv conv;
  Shape input_shape;  ///< [N, H, W, C].
  int64_t filters = 0;
  ConvOperand input;
  ConvOperand output;
  ConvOperand residual;  ///< Ignored unless the convolution has one.
  /// Each pixel of the residual is added to so many rows and columns of the output.
  std::array<int, 2> residual_upsampling{1, 1};
  /// For an FP16 input: find_integer_weights() succeeds, so the weights need not be rounded.
  bool has_integer_weights = false;
  /// For an FP16 input: needs_filter_scales() holds, so each filter gets a power of two.
  bool has_scaled_filters = false;
  /// The epsilon of a layer norm, without scale or bias, that each input pixel goes through first.
  /// The layer is then one for which takes_layer_norm() holds.
  std::optional<float> norm_epsilon{};
  int64_t images = 1;  ///< Equal parts of the batch, each with an alarm.

  Shape output_shape() const;
  Shape residual_shape() const;
  /// Whether the output and the residual are plain lists of the same pixels.
  bool has_plain_pixels() const {
    return output.image_stride == 0 && residual_upsampling == std::array{1, 1};
  }
  bool operator==(const ConvProblem&) const = default;
};

/// Whether these kernels take the convolution's INT8 operands, if it has any: for IntegerRules.
bool takes_integers(const op::Conv& conv, std::span<const TensorType> inputs);

/// Whether a Hopper GPU has a fast kernel for the problem with a layer norm before it.
bool takes_layer_norm(const ConvProblem& problem);

/// Names everything in the problem but the values of its scales and `images`, so it serves as a
/// key.
std::string to_string(const ConvProblem& problem);

/// One way to run a problem.
struct ConvTactic {
  /// Those from kTail on are for chains, for which kPlain means that the layers run one by one.
  enum Family {
    kPlain,
    kDirect,
    kDepthwise,
    kMma,
    kWide,
    kWgmma,
    kTail,
    kTiles,
    kStem,
    kStemPool,
    kFamilyCount
  };
  Family family = kPlain;
  std::vector<int> parameters;  ///< Their meaning is the family's.
  /// Whether each block takes so much shared memory that no two share a multiprocessor. Blocks
  /// that start early would otherwise crowd onto those that the kernel before them left free.
  bool is_spread = false;
  bool operator==(const ConvTactic&) const = default;
};

/// As "mma 64 32 2".
std::string to_string(const ConvTactic& tactic);

/// The weights [O, C/groups, KH, KW] and the bias [O], both f32, in the form that the tactic reads.
/// For an INT8 input the weights are i8. The scales of `conv.integers` are packed with them.
/// Upload the bytes to an address that is a multiple of 256.
std::vector<std::byte> pack_conv_weights(const ConvProblem& problem, const ConvTactic& tactic,
                                         const Tensor& weights, const Tensor& bias);
/// Equal for two tactics only if they pack the same constants into the same bytes.
std::string conv_packing_key(const ConvProblem& problem, const ConvTactic& tactic);

/// Where the first element of each operand lies.
struct ConvAddresses {
  Address input = 0;
  Address output = 0;
  Address residual = 0;
  Address weights = 0;  ///< What pack_conv_weights() gave.
  Address alarms = 0;   ///< An int for each image: see kernels/watch.cuh.
};

/// The order in which a kernel visits the pixels. One that goes the opposite way to the kernel that
/// wrote its input starts with what is still in the L2 cache.
enum class ConvOrder { kForwards, kBackwards };

/// The launch without its arguments.
Launch conv_kernel(const ConvProblem& problem, const ConvTactic& tactic);
Launch conv_launch(const ConvProblem& problem, const ConvTactic& tactic,
                   const ConvAddresses& addresses, ConvOrder order = ConvOrder::kForwards);

}  // namespace besra::cuda
