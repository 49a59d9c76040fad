#pragma once

#include <limits>
#include <string>

#include "formats/transformers/config.hpp"
#include "formats/transformers/weights.hpp"
#include "network/builder.hpp"

namespace besra::transformers {

using Value = std::string;  ///< The name of a value in the network.

constexpr int64_t kToEnd = std::numeric_limits<int64_t>::max();  ///< As the end of a slice.

/// A feature map, [N, channels, H, W].
struct Features {
  Value value;
  int64_t channels = 0;
};

struct Convolution {
  int64_t channels = 0;  ///< Of the output.
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t groups = 1;
  int64_t padding = -1;  ///< On every side. If negative, (kernel - 1) / 2 times the dilation.
  bool bias = false;
  std::string scope{};  ///< What the layer is called, if not as its weights are.
};

/// Writes PyTorch's basic layers into a network. A `name` is that of a module in the checkpoint,
/// without ".weight". Each such layer sets the scope, so that what follows is named after it.
class Layers : public NetworkBuilder {
 public:
  explicit Layers(Weights& weights) : weights_(weights) {}

  Weights& weights() const { return weights_; }
  /// The checkpoint's tensor of this whole name, as a value.
  Value parameter(const std::string& name, const Shape& shape);
  Value floats(const std::vector<float>& values, const Shape& shape);

  Value sum(const Value& a, const Value& b) { return add("Add", {a, b}); }
  Value product(const Value& a, const Value& b) { return add("Mul", {a, b}); }
  Value scaled(const Value& x, float factor) { return product(x, scalar(factor)); }
  Value shifted(const Value& x, float term) { return sum(x, scalar(term)); }
  /// As in ONNX, 0 keeps an extent and -1 takes what is left.
  Value reshape(const Value& x, const Ints& shape) { return add("Reshape", {x, ints(shape)}); }
  /// The same, to the extents in several i64 vectors, from ints() and extents().
  Value reshape_to(const Value& x, const std::vector<Value>& extents);
  Value permute(const Value& x, const Ints& order);
  Value concat(const std::vector<Value>& parts, int64_t axis);
  Value slice(const Value& x, int64_t axis, int64_t begin, int64_t end);
  Value unsqueeze(const Value& x, const Ints& axes) { return add("Unsqueeze", {x, ints(axes)}); }
  Value to_float(const Value& x) { return add("Cast", {x}, {{"to", int64_t{1}}}); }
  /// An i64 vector: the extents of `count` axes of `x`, from `axis` on.
  Value extents(const Value& x, int64_t axis, int64_t count = 1);
  /// `x`, [1, ...] and of that rank, repeated for each image in the batch of `like`.
  Value for_each_image(const Value& x, int rank, const Value& like);
  /// [N, C, H, W] to [N, H W, C].
  Value to_tokens(const Features& map);
  /// [N, H W, C] to [N, C, H, W]. `size` is an i64 vector of H and W.
  Value to_map(const Value& tokens, const Value& size);
  /// [N, count, 1]: the places of the highest of `scores`, [N, T], best first.
  Value top_rows(const Value& scores, int64_t count);
  /// [N, count, C]: the `rows` of `x`, [N, T, C], that top_rows() gave.
  Value gather_rows(const Value& x, const Value& rows);

  Value linear(const Value& x, const std::string& name, int64_t from, int64_t to, bool bias = true);
  /// The same from tensors: `matrix` is [to, from], and `bias` is [to] or null.
  Value linear(const Value& x, const Tensor& matrix, const Tensor* bias);
  /// Linear layers `name`.0, `name`.1 and so on, from widths[0] to widths.back(), with the
  /// activation between them.
  Value mlp(Value x, const std::string& name, const Ints& widths,
            const std::string& activation = "relu");
  /// `name`.down_proj of the activated `name`.gate_proj times `name`.up_proj: SwiGLU, with SiLU.
  Value gated_mlp(const Value& x, const std::string& name, int64_t width, int64_t hidden,
                  const std::string& activation, bool bias = true);
  /// By its name in Transformers' ACT2FN. An empty name is none.
  Value activate(const Value& x, const std::string& name);
  /// log(x / (1 - x)), with `x` held within 0 and 1 and both terms at `epsilon` or more.
  Value inverse_sigmoid(const Value& x, float epsilon = 1e-5F);

  /// Over the last axis.
  Value layer_norm(const Value& x, const std::string& name, int64_t width, float epsilon = 1e-5F);
  Value rms_norm(const Value& x, const std::string& name, int64_t width, float epsilon);
  /// A layer norm over the channels of a map.
  Features channel_norm(const Features& x, const std::string& name, float epsilon);
  Features group_norm(const Features& x, const std::string& name, int64_t groups);
  /// It keeps the scope, which is its convolution's.
  Features batch_norm(const Features& x, const std::string& name, float epsilon = 1e-5F);
  Features conv(const Features& x, const std::string& name, const Convolution& convolution);
  /// conv(), batch_norm() and activate().
  Features conv_norm(const Features& x, const std::string& conv_name, const std::string& norm_name,
                     const Convolution& convolution, const std::string& activation = {},
                     float epsilon = 1e-5F);
  /// A ViT's first layer, with one cell for each square of `patch` pixels.
  Features embed_patches(const Value& image, const std::string& name, int64_t width, int64_t patch);

  /// The maps' channels, one after another.
  Features join(const std::vector<Features>& maps);
  /// `type` is MaxPool or AveragePool, which counts its padding as zeros.
  Features pool(const std::string& type, const Features& x, int64_t kernel, int64_t stride,
                int64_t padding);
  /// To `size`, an i64 vector of a height and a width. `filter` holds the attributes of Resize.
  Features resize(const Features& x, const Value& size,
                  Attributes filter = {{"mode", std::string("linear")}});

 private:
  Weights& weights_;
};

}  // namespace besra::transformers
