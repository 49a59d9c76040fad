#pragma once

// A convolution's sizes and strides as the families of kernels see them, and what those share.

#include <array>
#include <bit>
#include <string>
#include <string_view>
#include <vector>

#include "backends/cuda/conv/conv.hpp"
#include "core/half.hpp"

namespace besra::cuda::conv {

struct Axis {
  int input = 1;
  int output = 1;
  int taps = 1;
  int stride = 1;
  int dilation = 1;
  int pad = 0;

  /// The extent of the input that `outputs` neighbouring windows cover.
  int64_t span(int64_t outputs) const {
    return (outputs - 1) * stride + int64_t{taps - 1} * dilation + 1;
  }
  /// Where the last window starts, from the last pixel.
  int last_corner() const { return (output - 1) * stride - pad - (input - 1); }
};

struct Operand {
  int bytes = 2;  ///< Of an element.
  int64_t stride = 0;
  int pixel_alignment = 1;  ///< In elements, and at most 16 bytes.
  int alignment = 1;        ///< The same of each group within a pixel.
  int64_t image_stride = 0;
  int64_t band_stride = 0;
  int64_t band = 1;
  int64_t row_stride = 0;
};

/// A pointwise layer's pixels form one long row.
struct Geometry {
  explicit Geometry(const ConvProblem& problem);

  int taps() const { return y.taps * x.taps; }
  int64_t output_pixels() const { return int64_t{batch} * y.output * x.output; }
  bool has_residual() const { return conv.residual != op::Conv::kNoResidual; }
  bool is_quantized() const { return input.bytes == 1; }
  bool is_depthwise() const { return groups > 1 && channels == 1 && filters == 1; }
  /// A depthwise layer does not run on the tensor cores, so its weights need no rounding.
  bool has_half_weights() const { return input.bytes == 2 && !is_depthwise(); }
  /// Whether the tensor cores get integers or rescaled weights, and each filter's sums a factor.
  bool scales_sums() const {
    return is_quantized() || (has_half_weights() && (has_integer_weights || has_scaled_filters));
  }
  /// Above 0 if the constants of an INT8 layer include the scale of its output, such that a result
  /// of 1 is this many levels. With ReLU those are all there are, so that an FMA's saturation does
  /// it.
  int folded_levels() const;
  /// A depthwise layer as its kernels see it: one group with all the channels. Any other as it is.
  Geometry ungrouped() const;
  /// What one group takes of an input pixel.
  int depth_bytes() const { return channels * input.bytes; }
  /// The bias, a factor if the sums have one, and one for an INT8 residual or output.
  int filter_constants() const {
    return 1 + (scales_sums() ? 1 : 0) + (residual.bytes == 1) + (output.bytes == 1);
  }
  /// The fewest bytes that a run moves, without the weights.
  double traffic() const;
  Work work() const;
  bool is_brief(const DeviceInfo& device) const { return device.is_brief(work()); }

  op::Conv conv;
  int batch = 1;
  Axis y, x;
  int image_pixels = 1;  ///< Of the output, for each alarm.
  int map_height = 1;    ///< Of the output, even for a pointwise layer.
  int map_width = 1;
  int groups = 1;
  int channels = 0;  ///< Of each group.
  int filters = 0;   ///< Of each group.
  bool is_pointwise = false;
  bool has_integer_weights = false;
  bool has_scaled_filters = false;
  std::optional<float> norm_epsilon;
  Operand input, output, residual;
  std::array<int, 2> residual_upsampling{1, 1};
};

/// The text of a specialised kernel: constants, then an #include.
class Specialization {
 public:
  using Constants = std::initializer_list<std::pair<std::string_view, int64_t>>;

  Specialization() = default;
  /// Starts with the layer's constants, by themselves and as the struct OwnLayer.
  explicit Specialization(const Geometry& layer);
  void define(Constants constants, std::string_view prefix = "");
  /// A struct for kernels/layer.cuh, with `more` among its members.
  void define_layer(std::string_view name, const Geometry& layer, Constants more = {});
  void append(std::string_view code) { text_ += code; }
  /// For the kernel `folder`_`family` in `folder`/kernels/`family`.cu.
  KernelSource finish(std::string_view family, std::string_view folder = "conv") const;

 private:
  void define_members(const Geometry& layer, std::string_view prefix);

  std::string text_;
};

/// A layer's constants, with zeros around them.
class Weights {
 public:
  Weights(const Geometry& layer, const Tensor& weights, const Tensor& bias);

  /// What the tensor cores would multiply by: rounded to FP16 or an integer, times its factor.
  float at(int group, int filter, int channel, int tap) const;
  /// The two bytes from `byte` on of a tap's channels, in the input's type: FP16 or INT8.
  std::uint16_t bits_at(int group, int filter, int byte, int tap) const;
  /// Appends filter_constants() rows for `count` filters, of which only `existing` are real, from
  /// `first` on among those of all groups. The rows are those of kernels/layer.cuh.
  void append_constants(std::vector<float>& packed, int first, int existing, int count) const;

 private:
  /// The bias, less what the input's zero point adds to the filter's sums.
  float offset_of(int filter) const;
  /// The factor on all of a filter's constants: see Geometry::folded_levels().
  float folded(int filter) const;
  float given(int group, int filter, int channel, int tap) const;

  const Geometry& layer_;
  Tensor as_floats_;
  std::vector<float> sum_scales_;
  std::span<const float> weights_, bias_;
};

// Packing calls these for every weight.

inline float Weights::given(int group, int filter, int channel, int tap) const {
  if (filter >= layer_.filters || channel >= layer_.channels || tap >= layer_.taps()) return 0;
  return weights_[((int64_t{group} * layer_.filters + filter) * layer_.channels + channel) *
                      layer_.taps() +
                  tap];
}

inline std::uint16_t Weights::bits_at(int group, int filter, int byte, int tap) const {
  if (!layer_.is_quantized()) return float_to_half(given(group, filter, byte / 2, tap));
  return std::bit_cast<std::uint16_t>(
      std::array{static_cast<std::int8_t>(given(group, filter, byte, tap)),
                 static_cast<std::int8_t>(given(group, filter, byte + 1, tap))});
}

/// The room at the start of the packed constants for those of each filter, with each group's
/// filters padded to whole tiles.
int64_t bias_bytes(const Geometry& layer, int tile_filters);

/// Those, followed by `weights`.
std::vector<std::byte> after_bias(const Geometry& layer, const Weights& constants, int tile_filters,
                                  std::span<const std::byte> weights);

/// The fragments whose columns a lane stores at once: 16 bytes, if the tiles stay aligned to that.
int run_fragments(const Geometry& layer, int tile_filters);

/// Which filter a column of `fragments` accumulator fragments stands for: see fragments.cuh.
int filter_of_column(int column, int fragments, int run_fragments);

// A family's parameters are a struct of ints.

template <class Parameters>
std::vector<int> to_list(const Parameters& parameters) {
  const auto values = std::bit_cast<std::array<int, sizeof(Parameters) / sizeof(int)>>(parameters);
  return {values.begin(), values.end()};
}

template <class Parameters>
Parameters parameters_of(const ConvTactic& tactic) {
  std::array<int, sizeof(Parameters) / sizeof(int)> values{};
  require(tactic.parameters.size() == values.size(), ErrorCode::kInternal, "no such tactic as {}",
          to_string(tactic));
  std::ranges::copy(tactic.parameters, values.begin());
  return std::bit_cast<Parameters>(values);
}

}  // namespace besra::cuda::conv
