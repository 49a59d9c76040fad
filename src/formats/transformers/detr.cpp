#include "formats/transformers/detr.hpp"

#include <cmath>
#include <numbers>

#include "core/text.hpp"
#include "formats/transformers/resnet.hpp"

namespace besra {
namespace {

using Ints = std::vector<int64_t>;
using Value = std::string;

/// In tiles, so that both sides stay in the cache.
Tensor transposed(const Tensor& matrix) {
  constexpr int64_t kTile = 16;
  const int64_t rows = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  Tensor result(DType::kF32, {columns, rows});
  const float* from = matrix.values<float>().data();
  float* to = result.values<float>().data();
  for (int64_t top = 0; top < rows; top += kTile) {
    for (int64_t x = 0; x < columns; ++x) {
      for (int64_t y = top; y < std::min(top + kTile, rows); ++y) {
        to[x * rows + y] = from[y * columns + x];
      }
    }
  }
  return result;
}

class Detr {
 public:
  Detr(const Json& config, const WeightSource& weights)
      : config_(config), weights_(weights), width_(size("d_model", 256)) {
    require(width_ % 4 == 0, "d_model must be a multiple of 4, not {}", width_);
    expect("position_embedding_type", "sine");
    expect("activation_function", "relu");
  }

  Network build(int classes, bool takes_mask) && {
    const int64_t queries = size("num_queries", 100);
    const Value image = builder_.input({"pixel_values", DType::kF32, {-1, 3, -1, -1}});
    const Features features = add_resnet(builder_, config_, weights_, image);
    builder_.set_scope("input_projection");
    const Value grid =
        add("Conv", {features.value,
                     weight("model.input_projection.weight", {width_, features.channels, 1, 1}),
                     weight("model.input_projection.bias", {width_})});
    const Value mask = cells_on_picture(grid, takes_mask);
    if (takes_mask) {
      // Low enough to count for nothing in a softmax, and within the range of FP16.
      const Value off = add("Sub", {reshape(mask, {0, 1, 1, -1}), builder_.scalar(1)});
      padding_bias_ = add("Mul", {off, builder_.scalar(1e4F)});
    }
    const Value positions = position_code(mask);
    const Value cells = reshape(permute(grid, {0, 2, 3, 1}), {0, -1, width_});
    const Value objects = decode(encode(cells, positions), positions, queries);

    builder_.output(linear(objects, "class_labels_classifier", width_, classes + 1),
                    {"logits", DType::kF32, {-1, queries, classes + 1}});
    Value box = add("Relu", {linear(objects, "bbox_predictor.layers.0", width_, width_)});
    box = add("Relu", {linear(box, "bbox_predictor.layers.1", width_, width_)});
    builder_.output(add("Sigmoid", {linear(box, "bbox_predictor.layers.2", width_, 4)}),
                    {"pred_boxes", DType::kF32, {-1, queries, 4}});
    return std::move(builder_).finish();
  }

 private:
  int64_t size(const std::string& key, int64_t absent) const {
    return config_[key] ? config_[key].integer(1, 1 << 16) : absent;
  }

  void expect(const std::string& key, const std::string& supported) const {
    const std::string value = config_[key].text_or(supported);
    require(value == supported, ErrorCode::kUnsupported,
            "{} is '{}', but only '{}' is supported; export the model to ONNX", key,
            printable(value), supported);
  }

  Value add(std::string type, std::vector<Value> inputs, Attributes attributes = {}) {
    return builder_.add(std::move(type), std::move(inputs), std::move(attributes));
  }
  Value weight(const std::string& name, const Shape& shape) {
    return builder_.weight(weights_(name, shape));
  }
  Value reshape(const Value& x, const Ints& shape) {
    return add("Reshape", {x, builder_.ints(shape)});
  }
  Value permute(const Value& x, const Ints& order) {
    return add("Transpose", {x}, {{"perm", order}});
  }

  Value linear(const Value& x, const std::string& name, int64_t from, int64_t to) {
    builder_.set_scope(name);
    const Value matrix = builder_.weight(transposed(weights_(name + ".weight", {to, from})));
    const Value product = add("MatMul", {x, matrix});
    return add("Add", {product, weight(name + ".bias", {to})});
  }

  Value normalize(const Value& x, const std::string& name) {
    builder_.set_scope(name);
    return add("LayerNormalization",
               {x, weight(name + ".weight", {width_}), weight(name + ".bias", {width_})});
  }

  Value extent_of(const Value& x, int64_t axis) {
    return add("Shape", {x}, {{"start", axis}, {"end", axis + 1}});
  }

  /// [N, rows, columns, 1]: 1 for the cells of `grid` whose first pixel shows the picture.
  Value cells_on_picture(const Value& grid, bool takes_mask) {
    builder_.set_scope("pixel_mask");
    if (!takes_mask) {
      const Value shape =
          add("Concat",
              {builder_.ints({1}), extent_of(grid, 2), extent_of(grid, 3), builder_.ints({1})},
              {{"axis", int64_t{0}}});
      return add("Expand", {builder_.scalar(1), shape});
    }
    Value mask = builder_.input({"pixel_mask", DType::kI64, {-1, -1, -1}});
    mask = add("Cast", {mask}, {{"to", int64_t{1}}});
    const auto number = [&](int64_t value) { return builder_.weight(make_scalar(value)); };
    for (const int64_t axis : {1, 2}) {
      const Value cells = add("Squeeze", {extent_of(grid, axis + 1)});
      const Value all = add("Range", {number(0), cells, number(1)});
      const Value pixels = add("Div", {add("Mul", {all, extent_of(mask, axis)}), cells});
      mask = add("Gather", {mask, pixels}, {{"axis", axis}});
    }
    return reshape(mask, {0, 0, 0, 1});
  }

  /// Each cell's place along an axis, counted from one, as a share of the picture.
  Value shares_along(const Value& mask, int64_t axis) {
    const Value places = add("CumSum", {mask, builder_.weight(make_scalar(axis))});
    const Value count = add("ReduceSum", {mask, builder_.ints({axis})});
    return add("Div", {places, add("Max", {count, builder_.scalar(1)})});
  }

  /// [N, cells, width]: sines and cosines in turn, first of the row and then of the column.
  Value position_code(const Value& mask) {
    builder_.set_scope("position_embedding");
    const int64_t half = width_ / 2;
    std::vector<float> by_row(width_), by_column(width_), phases(width_);
    for (int64_t i = 0; i < half; ++i) {
      const double exponent = static_cast<double>(i - i % 2) / static_cast<double>(half);
      by_row[i] = by_column[half + i] =
          static_cast<float>(2 * std::numbers::pi / std::pow(10000.0, exponent));
      phases[i] = phases[half + i] = i % 2 == 0 ? 0 : std::numbers::pi_v<float> / 2;
    }
    const auto constant = [&](const auto& values) { return builder_.weight(make_vector(values)); };
    const Value rows = add("Mul", {shares_along(mask, 1), constant(by_row)});
    const Value columns = add("Mul", {shares_along(mask, 2), constant(by_column)});
    const Value angles = add("Add", {add("Add", {rows, constant(phases)}), columns});
    return reshape(add("Sin", {angles}), {0, -1, width_});
  }

  /// Attention from `x`, placed by `queries`, with its residual and its normalisation.
  Value attend(const Value& x, const Value& queries, const Value& keys, const Value& values,
               const std::string& name, int64_t heads, const Value& bias = {}) {
    require(width_ % heads == 0, "d_model, {}, is not a multiple of {} heads", width_, heads);
    const int64_t depth = width_ / heads;
    const auto by_head = [&](const Value& projected, const Ints& order) {
      return permute(reshape(projected, {0, 0, heads, depth}), order);
    };
    Value q = linear(queries, name + ".q_proj", width_, width_);
    q = add("Mul", {q, builder_.scalar(1 / std::sqrt(static_cast<float>(depth)))});
    q = by_head(q, {0, 2, 1, 3});
    const Value k = by_head(linear(keys, name + ".k_proj", width_, width_), {0, 2, 3, 1});
    const Value v = by_head(linear(values, name + ".v_proj", width_, width_), {0, 2, 1, 3});
    builder_.set_scope(name);
    Value scores = add("MatMul", {q, k});
    if (!bias.empty()) scores = add("Add", {scores, bias});
    const Value mixed = add("MatMul", {add("Softmax", {scores}), v});
    const Value joined = reshape(permute(mixed, {0, 2, 1, 3}), {0, 0, width_});
    const Value update = linear(joined, name + ".out_proj", width_, width_);
    return normalize(add("Add", {update, x}), name + "_layer_norm");
  }

  Value feed_forward(const Value& x, const std::string& layer, int64_t hidden) {
    const Value inner = add("Relu", {linear(x, layer + ".fc1", width_, hidden)});
    const Value update = linear(inner, layer + ".fc2", hidden, width_);
    return normalize(add("Add", {update, x}), layer + ".final_layer_norm");
  }

  Value encode(Value x, const Value& positions) {
    for (int64_t i = 0; i < size("encoder_layers", 6); ++i) {
      const std::string layer = fmt::format("model.encoder.layers.{}", i);
      const Value placed = add("Add", {x, positions});
      const std::string own = layer + ".self_attn";
      x = attend(x, placed, placed, x, own, size("encoder_attention_heads", 8), padding_bias_);
      x = feed_forward(x, layer, size("encoder_ffn_dim", 2048));
    }
    return x;
  }

  Value decode(const Value& memory, const Value& positions, int64_t queries) {
    const int64_t heads = size("decoder_attention_heads", 8);
    const Value keys = add("Add", {memory, positions});
    const Value slots = weight("model.query_position_embeddings.weight", {queries, width_});
    Value x = builder_.weight(Tensor(DType::kF32, {1, queries, width_}));
    for (int64_t i = 0; i < size("decoder_layers", 6); ++i) {
      const std::string layer = fmt::format("model.decoder.layers.{}", i);
      const Value placed = add("Add", {x, slots});
      const std::string own = layer + ".self_attn";
      const std::string crossed = layer + ".encoder_attn";
      x = attend(x, placed, placed, x, own, heads);
      x = attend(x, add("Add", {x, slots}), keys, memory, crossed, heads, padding_bias_);
      x = feed_forward(x, layer, size("decoder_ffn_dim", 2048));
    }
    return normalize(x, "model.decoder.layernorm");
  }

  const Json& config_;
  const WeightSource& weights_;
  int64_t width_;
  Value padding_bias_;  ///< Keeps attention off the cells of padding. Empty without a mask.
  NetworkBuilder builder_;
};

}  // namespace

Network make_detr(const Json& config, int classes, const WeightSource& weights, bool takes_mask) {
  return Detr(config, weights).build(classes, takes_mask);
}

}  // namespace besra
