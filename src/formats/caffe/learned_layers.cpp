// The layers that have blobs.

#include <numeric>
#include "formats/caffe/layers.hpp"

namespace besra::caffe {
namespace {

int64_t positive(std::string_view name, int64_t value) {
  require(value > 0, "needs a {} above 0", name);
  return value;
}

/// Caffe refuses surplus blobs too: a bias that is left out would go unnoticed.
bool has_bias(const LayerContext& c, bool bias, std::size_t other_blobs = 1) {
  require(bias || c.weights.size() <= other_blobs,
          "the caffemodel has a bias for it, but it has none");
  return bias;
}

Blobs convolve(LayerContext& c, bool transposed, bool depthwise) {
  const auto& p = c.layer.convolution_param();
  require(p.axis() == 1, ErrorCode::kUnsupported, "its axis must be 1");
  const int64_t outputs = positive("num_output", p.num_output());
  const int64_t groups = p.has_group() ? positive("group", p.group()) : depthwise ? outputs : 1;
  Attributes attributes = read_window(p);
  attributes["group"] = groups;
  attributes["dilations"] =
      read_pair("dilation", vector_of(p.dilation()), if_stated(p.has_dilation_h(), p.dilation_h()),
                if_stated(p.has_dilation_w(), p.dilation_w()), p.hole());
  const Ints kernel = std::get<Ints>(attributes["kernel_shape"]);
  Names inputs{
      "", c.w.weight(c.weight(0, {transposed ? -1 : outputs, transposed ? outputs / groups : -1,
                                  kernel[0], kernel[1]}))};
  if (has_bias(c, p.bias_term())) inputs.push_back(c.w.weight(c.weight(1, {outputs})));
  Blobs tops;
  for (const Blob& bottom : c.bottoms) {
    inputs[0] = bottom.value;
    tops.push_back({c.w.add(transposed ? "ConvTranspose" : "Conv", inputs, attributes)});
  }
  return tops;
}

Blobs inner_product(LayerContext& c) {
  Writer& w = c.w;
  const auto& p = c.layer.inner_product_param();
  const int axis = c.axis(p.axis());
  const int64_t outputs = positive("num_output", p.num_output());
  const std::string matrix = p.transpose()
                                 ? w.weight(c.weight(0, {-1, outputs}))
                                 : w.transpose(w.weight(c.weight(0, {outputs, -1})), {1, 0});
  Ints flat(axis, 0);
  flat.push_back(-1);
  std::string y = w.add("MatMul", {w.reshape(c.x(), flat), matrix});
  if (has_bias(c, p.bias_term())) y = w.add("Add", {y, w.weight(c.weight(1, {outputs}))});
  return {{y, axis + 1}};
}

Blobs batch_norm(LayerContext& c) {
  Writer& w = c.w;
  const auto& p = c.layer.batch_norm_param();
  require(p.use_global_stats(), ErrorCode::kUnsupported,
          "use_global_stats is false, which is for training");
  const int64_t channels = c.weight(0, {-1}).size();
  // The statistics are sums, and the third blob is their weight. NVIDIA's fork keeps means, and
  // may have a scale and a bias after them.
  const bool scaled = c.weights.size() == 5;
  const float count = scaled ? 1 : c.weight(2, {1}).values<float>()[0];
  const auto statistic = [&](int index) {
    std::vector<float> values = to_vector<float>(c.weight(index, {channels}));
    for (float& value : values) value = count == 0 ? 0 : value / count;
    return w.floats(values);
  };
  const auto learned = [&](int index, float neutral) {
    return scaled ? w.weight(c.weight(index, {channels}))
                  : w.floats(std::vector(channels, neutral));
  };
  return c.like_input(w.add("BatchNormalization",
                            {c.x(), learned(3, 1), learned(4, 0), statistic(0), statistic(1)},
                            {{"epsilon", p.eps()}}));
}

/// `operand` with axes of 1 after it, so that it starts at `axis` of the input.
std::string aligned(const LayerContext& c, const Blob& operand, int axis) {
  require(axis + operand.rank <= c.rank(), "{} axes from axis {} on do not fit an input of {}",
          operand.rank, axis, c.rank());
  Ints added(c.rank() - axis - operand.rank);
  std::iota(added.begin(), added.end(), operand.rank);
  return added.empty() ? operand.value : c.w.unsqueeze(operand.value, added);
}

std::string per_channel(const LayerContext& c, std::size_t index) {
  return aligned(c, {c.w.weight(c.weight(index, {-1})), 1}, 1);
}

/// The operand of Scale or Bias: the second bottom if `index` is negative, else that blob.
std::string operand_of(const LayerContext& c, const auto& p, int index) {
  const int axis = c.axis(p.axis());
  const bool one_axis = p.num_axes() == 1 && c.bottoms.size() == 1;
  if (index < 0) return aligned(c, c.bottoms[1], axis);
  const Tensor flat = c.weight(index, {-1});
  const Tensor& blob = one_axis ? flat : c.weights[index];
  return aligned(c, {c.w.weight(blob), blob.rank()}, axis);
}

Blobs scale(LayerContext& c) {
  const auto& p = c.layer.scale_param();
  const int first = c.bottoms.size() > 1 ? -1 : 0;
  std::string y = c.w.add("Mul", {c.x(), operand_of(c, p, first)});
  if (has_bias(c, p.bias_term(), first + 1)) y = c.w.add("Add", {y, operand_of(c, p, first + 1)});
  return c.like_input(y);
}

Blobs bias(LayerContext& c) {
  const std::string operand = operand_of(c, c.layer.bias_param(), c.bottoms.size() > 1 ? -1 : 0);
  return c.like_input(c.w.add("Add", {c.x(), operand}));
}

Blobs normalize(LayerContext& c) {
  const auto& p = c.layer.norm_param();
  Ints axes(p.across_spatial() ? std::max(c.rank() - 1, 1) : 1);
  std::iota(axes.begin(), axes.end(), 1);
  const std::string unit = c.w.unit_length(c.x(), axes, p.eps());
  return c.like_input(c.w.add("Mul", {unit, per_channel(c, 0)}));
}

}  // namespace

std::span<const LayerKind> learned_layers() {
  using C = LayerContext&;
  static constexpr LayerKind kKinds[] = {
      {"batchnorm", "batch_norm_param", batch_norm},
      {"bias", "bias_param", bias},
      {"convolution", "convolution_param", [](C c) { return convolve(c, false, false); }},
      {"convolutiondepthwise", "convolution_param", [](C c) { return convolve(c, false, true); }},
      {"deconvolution", "convolution_param", [](C c) { return convolve(c, true, false); }},
      {"depthwiseconvolution", "convolution_param", [](C c) { return convolve(c, false, true); }},
      {"innerproduct", "inner_product_param", inner_product},
      {"normalize", "norm_param", normalize},
      {"prelu", "prelu_param",
       [](C c) { return c.like_input(c.w.add("PRelu", {c.x(), per_channel(c, 0)})); }},
      {"scale", "scale_param", scale},
  };
  return kKinds;
}

}  // namespace besra::caffe
