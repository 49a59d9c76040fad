// The layers without blobs.

#include <numeric>
#include "core/limits.hpp"
#include "formats/caffe/layers.hpp"

namespace besra::caffe {
namespace {

Blobs unary(LayerContext& c, std::string type, Attributes attributes = {}) {
  return c.like_input(c.w.add(std::move(type), {c.x()}, std::move(attributes)));
}

Blobs relu(LayerContext& c) {
  const float slope = c.layer.relu_param().negative_slope();
  return slope == 0 ? unary(c, "Relu") : unary(c, "LeakyRelu", {{"alpha", slope}});
}

Blobs power(LayerContext& c) {
  const auto& p = c.layer.power_param();
  const float exponent = p.power();
  const std::string x = c.w.affine(c.x(), p.scale(), p.shift());
  return c.like_input(exponent == 1 ? x : c.w.add("Pow", {x, c.w.scalar(exponent)}));
}

float log_of_base(const schema::Exp& p) { return p.base() == -1 ? 1 : std::log(p.base()); }

Blobs exponential(LayerContext& c) {
  const auto& p = c.layer.exp_param();
  const std::string x = c.w.affine(c.x(), p.scale(), p.shift());
  return c.like_input(c.w.add("Exp", {c.w.affine(x, log_of_base(p))}));
}

Blobs logarithm(LayerContext& c) {
  const auto& p = c.layer.log_param();
  const std::string x = c.w.affine(c.x(), p.scale(), p.shift());
  return c.like_input(c.w.affine(c.w.add("Log", {x}), 1 / log_of_base(p)));
}

Blobs dropout(LayerContext& c) {
  // Faster R-CNN's fork can scale at test time instead.
  const auto& p = c.layer.dropout_param();
  return c.like_input(c.w.affine(c.x(), p.scale_train() ? 1 : 1 - p.dropout_ratio()));
}

Blobs pooling(LayerContext& c) {
  const auto& p = c.layer.pooling_param();
  require(p.pool() != schema::Pooling::STOCHASTIC, ErrorCode::kUnsupported,
          "Besra lacks stochastic pooling");
  const bool mean = p.pool() == schema::Pooling::AVE;
  if (p.global_pooling()) {
    // The window is the whole map, whatever else is said of it.
    require(read_pad(p) == Ints{0, 0}, "global pooling takes no pad");
    return unary(c, mean ? "GlobalAveragePool" : "GlobalMaxPool");
  }
  Attributes attributes = read_window(p);
  const bool rounds_up =
      p.round_mode() == schema::Pooling::CEIL && p.ceil_mode() && !p.torch_pooling();
  attributes["ceil_mode"] = rounds_up ? 1 : 0;
  if (mean) attributes["count_include_pad"] = 1;
  return unary(c, mean ? "AveragePool" : "MaxPool", std::move(attributes));
}

Blobs local_response(LayerContext& c) {
  Writer& w = c.w;
  const auto& p = c.layer.lrn_param();
  const int64_t size = p.local_size();
  const float alpha = p.alpha();
  const float beta = p.beta();
  const float bias = p.k();  // Caffe uses it only across channels.
  if (p.norm_region() == schema::Lrn::ACROSS_CHANNELS) {
    return unary(c, "LRN", {{"size", size}, {"alpha", alpha}, {"beta", beta}, {"bias", bias}});
  }
  const std::string mean = w.add(
      "AveragePool", {w.add("Mul", {c.x(), c.x()})},
      {{"kernel_shape", Ints(2, size)}, {"pads", Ints(4, size / 2)}, {"count_include_pad", 1}});
  return c.like_input(
      w.add("Div", {c.x(), w.add("Pow", {w.affine(mean, alpha, 1), w.scalar(beta)})}));
}

Blobs eltwise(LayerContext& c) {
  require(c.bottoms.size() > 1, "needs two bottoms or more");
  constexpr const char* kTypes[] = {"Mul", "Add", "Max"};
  const char* type = kTypes[c.layer.eltwise_param().operation()];
  std::vector<float> factors = vector_of(c.layer.eltwise_param().coeff());
  if (factors.empty()) factors.assign(c.bottoms.size(), 1);
  require(factors.size() == c.bottoms.size(), "needs a coeff for each bottom, or none");
  std::string y = c.w.affine(c.x(), factors[0]);
  for (std::size_t i = 1; i < factors.size(); ++i) {
    y = c.w.add(type, {y, c.w.affine(c.bottoms[i].value, factors[i])});
  }
  return c.like_input(y);
}

/// The squeeze-and-excitation fork's a x + y.
Blobs axpy(LayerContext& c) {
  require(c.bottoms.size() == 3, "needs three bottoms");
  const std::string a = c.w.reshape(c.x(), {0, 0, 1, 1});
  return {{c.w.add("Add", {c.w.add("Mul", {c.bottoms[1].value, a}), c.bottoms[2].value})}};
}

Blobs concat(LayerContext& c) {
  const auto& p = c.layer.concat_param();
  const int axis = c.axis(p.has_concat_dim() ? p.concat_dim() : p.axis());
  return c.like_input(c.w.concat(c.values(), axis));
}

Blobs slice(LayerContext& c) {
  const auto& p = c.layer.slice_param();
  const int axis = c.axis(p.has_slice_dim() ? p.slice_dim() : p.axis());
  Ints ends = vector_of(p.slice_point());
  Blobs tops;
  if (ends.empty()) {
    for (const std::string& part : c.w.add_many("Split", {c.x()}, c.tops, {{"axis", axis}})) {
      tops.push_back({part, c.rank()});
    }
    return tops;
  }
  ends.push_back(Writer::kEnd);
  int64_t start = 0;
  for (const int64_t end : ends) {
    require(end > start, "the slice points must rise");
    tops.push_back({c.w.slice(c.x(), axis, std::exchange(start, end), end), c.rank()});
  }
  return tops;
}

/// Puts `middle` in place of the axes from `first` up to `last`.
Blobs replace_axes(LayerContext& c, int64_t first, int64_t last, const Ints& middle) {
  const int64_t rank = c.rank() - (last - first) + std::ssize(middle);
  require(first >= 0 && first <= last && last <= c.rank() && rank <= limits::kTensorRank,
          "its axes do not fit an input that has {}", c.rank());
  Ints front(first, 0);
  front.insert(front.end(), middle.begin(), middle.end());
  const std::string shape = c.w.concat({c.w.ints(front), c.w.extents(c.x(), last)}, 0);
  return {{c.w.add("Reshape", {c.x(), shape}), static_cast<int>(rank)}};
}

Blobs flatten(LayerContext& c) {
  const auto& p = c.layer.flatten_param();
  return replace_axes(c, c.axis(p.axis()), c.axis(p.end_axis()) + 1, {-1});
}

Blobs reshape(LayerContext& c) {
  const auto& p = c.layer.reshape_param();
  const int64_t axis = std::clamp<int64_t>(p.axis(), -99, 99);
  const int64_t first = axis < 0 ? axis + c.rank() + 1 : axis;
  const int64_t count = std::min<int64_t>(p.num_axes(), 99);
  return replace_axes(c, first, count < 0 ? c.rank() : first + count, vector_of(p.shape().dim()));
}

Blobs permute(LayerContext& c) {
  Ints order = vector_of(c.layer.permute_param().order());
  for (int axis = 0; axis < c.rank(); ++axis) {
    if (std::ranges::count(order, axis) == 0) order.push_back(axis);
  }
  return c.like_input(c.w.transpose(c.x(), order));
}

Blobs crop(LayerContext& c) {
  Writer& w = c.w;
  require(c.bottoms.size() == 2, "needs two bottoms");
  const int first = c.axis(c.layer.crop_param().axis());
  Ints axes(c.rank() - first);
  std::iota(axes.begin(), axes.end(), first);
  Ints offsets = vector_of(c.layer.crop_param().offset());
  if (offsets.size() <= 1) offsets.resize(axes.size(), offsets.empty() ? 0 : offsets[0]);
  const std::string starts = w.ints(offsets);
  const std::string ends = w.add("Add", {starts, w.extents(c.bottoms[1].value, first)});
  return c.like_input(w.add("Slice", {c.x(), starts, ends, w.ints(axes)}));
}

Blobs tile(LayerContext& c) {
  Ints repeats(c.rank(), 1);
  repeats[c.axis(c.layer.tile_param().axis())] = c.layer.tile_param().tiles();
  return c.like_input(c.w.add("Tile", {c.x(), c.w.ints(repeats)}));
}

Blobs shuffle_channels(LayerContext& c) {
  Writer& w = c.w;
  const std::string channels = w.add("Range", {w.integer(0), w.extent(c.x(), 1), w.integer(1)});
  const std::string groups = w.reshape(channels, {c.layer.shuffle_channel_param().group(), -1});
  return c.like_input(w.gather(c.x(), w.reshape(w.transpose(groups, {1, 0}), {-1}), 1));
}

Blobs upsample(LayerContext& c) {
  require(c.bottoms.size() == 1, ErrorCode::kUnsupported, "Besra lacks unpooling by a mask");
  const float factor = c.layer.upsample_param().scale();
  return c.like_input(
      c.w.add("Resize", {c.x(), "", c.w.floats({1, 1, factor, factor})},
              {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}}));
}

}  // namespace

std::span<const LayerKind> plain_layers() {
  using C = LayerContext&;
  static constexpr LayerKind kKinds[] = {
      {"absval", "", [](C c) { return unary(c, "Abs"); }},
      {"axpy", "", axpy},
      {"bnll", "", [](C c) { return unary(c, "Softplus"); }},
      {"clip", "clip_param",
       [](C c) {
         const auto& p = c.layer.clip_param();
         return c.like_input(c.w.clip(c.x(), p.min(), p.max()));
       }},
      {"concat", "concat_param", concat},
      {"crop", "crop_param", crop},
      {"dropout", "dropout_param", dropout},
      {"eltwise", "eltwise_param", eltwise},
      {"elu", "elu_param",
       [](C c) { return unary(c, "Elu", {{"alpha", c.layer.elu_param().alpha()}}); }},
      {"exp", "exp_param", exponential},
      {"flatten", "flatten_param", flatten},
      {"log", "log_param", logarithm},
      {"lrn", "lrn_param", local_response},
      {"permute", "permute_param", permute},
      {"pooling", "pooling_param", pooling},
      {"power", "power_param", power},
      {"relu", "relu_param", relu},
      {"relu6", "", [](C c) { return c.like_input(c.w.clip(c.x(), 0, 6)); }},
      {"reshape", "reshape_param", reshape},
      {"shufflechannel", "shuffle_channel_param", shuffle_channels},
      {"sigmoid", "", [](C c) { return unary(c, "Sigmoid"); }},
      {"silence", "", [](C) { return Blobs{}; }},
      {"slice", "slice_param", slice},
      {"softmax", "softmax_param",
       [](C c) {
         return c.like_input(c.w.softmax(c.x(), c.axis(c.layer.softmax_param().axis())));
       }},
      {"split", "", [](C c) { return Blobs(c.tops, c.bottoms[0]); }},
      {"tanh", "", [](C c) { return unary(c, "Tanh"); }},
      {"tile", "tile_param", tile},
      {"upsample", "upsample_param", upsample},
  };
  return kKinds;
}

}  // namespace besra::caffe
