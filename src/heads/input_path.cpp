#include "heads/input_path.hpp"

#include <set>

#include "graph/rewrite.hpp"
#include "network/order.hpp"

namespace besra::heads {
namespace {

/// Walks a graph's nodes in order, and sorts the values that come from the image alone.
class InputWalk {
 public:
  InputWalk(const Graph& graph, ValueId start, Picture picture) : graph_(graph) {
    pictures_.emplace(start, std::move(picture));
    for (const Node& node : graph.nodes()) visit(node);
  }

  const std::map<ValueId, Picture>& pictures() const { return pictures_; }
  /// What each layer that reads the image sees.
  const std::vector<Picture>& seen() const { return seen_; }
  /// A node that made something else of the image on its way to a layer.
  const Node* obstacle() const { return obstacle_; }

 private:
  const Picture* picture_of(ValueId id) const {
    const auto found = pictures_.find(id);
    return found == pictures_.end() ? nullptr : &found->second;
  }

  bool is_zero(ValueId id) const {
    const Tensor& constant = graph_.constant(id);
    return zeros_.contains(id) ||
           (constant && constant.size() == 1 && to_vector<double>(constant).front() == 0);
  }

  static bool is_layer(const Node& node) {
    return node.as<op::Conv>() != nullptr || node.as<op::MatMul>() != nullptr ||
           node.as<op::Pool>() != nullptr || node.as<op::Custom>() != nullptr;
  }

  /// A product with 0 is nothing, and a sum with that is the other term.
  bool passes_over_zero(const Node& node) {
    const auto* binary = node.as<op::Binary>();
    if (binary == nullptr) return false;
    if (binary->kind == op::Binary::kMul && (is_zero(node.inputs[0]) || is_zero(node.inputs[1])))
      return zeros_.insert(node.output()).second;
    for (const int side : {0, 1}) {
      const Picture* picture = picture_of(node.inputs[side]);
      if (binary->kind == op::Binary::kAdd && picture != nullptr &&
          zeros_.contains(node.inputs[1 - side]) &&
          graph_.shape(node.inputs[side]) == graph_.shape(node.output())) {
        return pictures_.emplace(node.output(), *picture).second;
      }
    }
    return false;
  }

  /// A small pool that all of the image passes through, to a layer with a window, is a resize.
  bool shrinks_image(const Node& node, const Picture& picture) const {
    constexpr int kLargestFactor = 4;
    const auto* pool = node.as<op::Pool>();
    if (pool == nullptr || picture.in_patches || picture.row_axis + picture.column_axis != 3 ||
        std::ranges::max(pool->window.stride) > kLargestFactor) {
      return false;
    }
    std::set<ValueId> after{node.output()};
    for (const Node& other : graph_.nodes()) {
      if (&other == &node) continue;
      const bool follows =
          std::ranges::any_of(other.inputs, [&](ValueId id) { return after.contains(id); });
      if (!is_layer(other)) {
        if (follows) after.insert(other.outputs.begin(), other.outputs.end());
        continue;
      }
      if (&other < &node && pictures_.contains(other.output())) continue;
      const auto* conv = other.as<op::Conv>();
      return follows && (conv == nullptr || conv->window.size[0] > 1);
    }
    return false;
  }

  void see(Picture picture, const Node& node) {
    const auto* conv = node.as<op::Conv>();
    const auto* pool = node.as<op::Pool>();
    if (picture.pending == Picture::kPadding && (conv != nullptr || pool != nullptr)) {
      // Exporters write a layer's own padding as a node before it.
      const op::Window& window = conv != nullptr ? conv->window : pool->window;
      const auto covers = [&](int axis, int growth) {
        return growth + window.pad_before[axis] + window.pad_after[axis] <=
               (window.size[axis] - 1) * window.dilation[axis] + (window.stride[axis] > 1 ? 1 : 0);
      };
      const Size before = picture.before_pending.size;
      const Size after = picture.geometry.size;
      if (covers(0, after.height - before.height) && covers(1, after.width - before.width))
        picture.geometry = picture.before_pending;
    }
    if ((conv != nullptr || pool != nullptr) && !picture.in_patches &&
        (picture.row_axis != 1 || picture.column_axis != 2)) {
      if (obstacle_ == nullptr) obstacle_ = &node;
    }
    seen_.push_back(std::move(picture));
  }

  void visit(const Node& node) {
    if (passes_over_zero(node)) return;
    const Picture* picture = nullptr;
    const Node* lost_at = nullptr;
    bool meets_network = false;
    bool is_statistic = false;
    for (const ValueId id : node.inputs) {
      if (const auto lost = lost_.find(id); lost != lost_.end()) {
        lost_at = lost->second;
      } else if (statistics_.contains(id)) {
        is_statistic = true;
      } else if (const Picture* own = picture_of(id)) {
        if (picture == nullptr) picture = own;
      } else if (!graph_.constant(id) && !(is_layer(node) && id != node.inputs[0])) {
        meets_network = true;
      }
    }
    const auto lose = [&](const Node* at) {
      for (const ValueId id : node.outputs) lost_[id] = at;
    };
    if (lost_at != nullptr) {
      if (is_layer(node) && obstacle_ == nullptr) obstacle_ = lost_at;
      if (!is_layer(node) && !meets_network) lose(lost_at);
    } else if (picture == nullptr) {
      if (is_statistic && !meets_network && !is_layer(node))
        statistics_.insert(node.outputs.begin(), node.outputs.end());
    } else if (meets_network) {
      // It counts only where the image has no other way into the network.
      if (seen_.empty()) lose(&node);
      if (seen_.empty() && node.as<op::Binary>() != nullptr) gate(node, *picture);
    } else if (!follow(node, *picture)) {
      lose(&node);
    }
  }

  /// A product with what layers made of the image's statistics, as in squeeze and excitation.
  void gate(const Node& node, const Picture& picture) {
    if (node.as<op::Binary>()->kind != op::Binary::kMul) return;
    lost_.erase(node.output());
    pictures_.emplace(node.output(), picture);
  }

  bool follow(const Node& node, const Picture& picture) {
    const PictureOf lookup = [&](ValueId id) { return picture_of(id); };
    constexpr std::size_t kLongestWay = 256;
    if (pictures_.size() > kLongestWay) return false;
    const bool is_mixed = !picture.before_mixing.empty();
    std::optional<Picture> result = rearranged(graph_, node, lookup);
    const auto* unary = node.as<op::Unary>();
    if (!result && !(is_mixed && unary != nullptr && unary->kind != op::Unary::kIdentity))
      result = recolored(graph_, node, lookup);
    if (!result && shrinks_image(node, picture)) {
      const bool keeps_size = graph_.shape(node.output()) == graph_.shape(node.inputs[0]);
      result = keeps_size ? picture : with_geometry(picture, graph_, node, Geometry::kScaled);
    }
    if (result) {
      pictures_.emplace(node.output(), *std::move(result));
    } else if (is_layer(node) || (picture.in_patches && node.as<op::LayerNorm>() != nullptr)) {
      // A product along the rows or the columns is no layer.
      if (node.as<op::MatMul>() != nullptr && !picture.in_patches &&
          picture.channel_axis != graph_.type(node.inputs[0]).rank() - 1) {
        return false;
      }
      see(picture, node);
    } else if (node.as<op::Reduce>() != nullptr && graph_.type(node.output()).size() <= 3) {
      statistics_.insert(node.output());
    } else if (is_mixed) {
      // An activation shows that the matrix before it was a layer.
      seen_.emplace_back(picture).channels = picture.before_mixing;
    } else {
      return false;
    }
    return true;
  }

  const Graph& graph_;
  std::map<ValueId, Picture> pictures_;
  std::set<ValueId> statistics_;  ///< Of whole channels.
  std::set<ValueId> zeros_;
  std::map<ValueId, const Node*> lost_;  ///< With the node where the picture was lost.
  std::vector<Picture> seen_;
  const Node* obstacle_ = nullptr;
};

Picture as_it_enters(const Graph& graph, ValueId start, const ImageInput& image) {
  const Shape& shape = graph.shape(start);
  const int last = static_cast<int>(shape.size()) - 1;
  const int column_axis = image.channels_last ? last - 1 : last;
  Picture picture{.row_axis = column_axis - 1,
                  .column_axis = column_axis,
                  .channel_axis = image.channels_last ? last : last - 2,
                  .channels = std::vector<Channel>(image.channels),
                  .geometry = {.size = {static_cast<int>(shape[column_axis]),
                                        static_cast<int>(shape[column_axis - 1])},
                               .since = start}};
  for (int c = 0; c < image.channels; ++c) picture.channels[c].weights[c] = 1;
  return picture;
}

}  // namespace

InputPath follow_input(const Graph& graph, const Model& model) {
  const ImageInput image = image_input(model);
  ValueId start = graph.inputs()[image.index];
  if (const Node* coding = signed_coding(graph, start)) start = coding->output();
  const Picture untouched = as_it_enters(graph, start, image);
  const InputWalk walk(graph, start, untouched);

  InputPath path{.seen = untouched, .placed = untouched, .dtype = graph.type(start).dtype};
  if (walk.obstacle() != nullptr) {
    path.obstacle = walk.obstacle()->name;
    return path;
  }
  if (walk.seen().empty()) return path;
  // A network may look at smaller copies of the image too.
  path.seen = std::ranges::max(walk.seen(), {}, [](const Picture& picture) {
    return int64_t{picture.geometry.size.width} * picture.geometry.size.height;
  });
  path.placed = walk.pictures().at(path.seen.geometry.since);
  std::set<std::string_view> passed;
  for (const auto& [id, picture] : walk.pictures()) {
    if (const Node* node = graph.producer(id)) passed.insert(node->name);
  }
  path.has_batch_norm = std::ranges::any_of(model.network.layers, [&](const Layer& layer) {
    return layer.type == "BatchNormalization" && passed.contains(name_of(layer));
  });
  return path;
}

Graph without_resizing(const Graph& graph, const Model& model, const InputPath& path) {
  if (path.seen.geometry.kind == Geometry::kKept) return graph;
  const ImageInput image = image_input(model);
  const ValueId input = graph.inputs()[image.index];
  const Picture& placed = path.placed;
  const auto [width, height] = placed.geometry.size;
  const Picture entering = as_it_enters(graph, input, image);
  Graph target;
  for (const ValueId id : graph.inputs()) {
    TensorType type = graph.type(id);
    if (id == input) {
      type.shape[entering.row_axis] = height;
      type.shape[entering.column_axis] = width;
    }
    target.add_input(graph.value(id).name, type);
  }
  const std::vector<ValueId> inputs = target.inputs();
  ValueId x = inputs[image.index];
  const auto apply = [&](Op op, std::vector<Tensor> constants = {}) {
    std::vector<ValueId> operands{x};
    for (Tensor& constant : constants) operands.push_back(target.add_constant(std::move(constant)));
    x = target.add(std::move(op), std::move(operands), "image input");
  };
  if (const Node* coding = signed_coding(graph, input)) {
    apply(op::Dequantize{}, {graph.constant(coding->inputs[1]), graph.constant(coding->inputs[2])});
  } else if (path.dtype != DType::kF32) {
    apply(op::Cast{DType::kF32});
  }

  // The colours, as a product of pixels [H, W, C] with a matrix.
  const auto count = std::ssize(placed.channels);
  std::vector<float> weights;
  std::vector<float> biases;
  biases.reserve(placed.channels.size());
  for (int from = 0; from < image.channels; ++from) {
    for (const Channel& to : placed.channels)
      weights.push_back(static_cast<float>(to.weights[from]));
  }
  for (const Channel& to : placed.channels) biases.push_back(static_cast<float>(to.bias));
  apply(op::Reshape{image.channels_last ? Shape{height, width, image.channels}
                                        : Shape{image.channels, height, width}});
  if (!image.channels_last) apply(op::Transpose{{1, 2, 0}});
  if (placed.channels != entering.channels) {
    apply(op::MatMul{}, {make_tensor({1, image.channels, count}, weights)});
    apply(op::Binary{op::Binary::kAdd}, {make_tensor({1, 1, count}, biases)});
  }
  std::vector<int> order{0, 1, 2};
  const std::array axes{placed.row_axis, placed.column_axis, placed.channel_axis};
  std::ranges::stable_sort(order, {}, [&](int axis) { return axes[axis]; });
  apply(op::Transpose{order});
  const TensorType& type = graph.type(placed.geometry.since);
  apply(op::Reshape{type.shape});
  if (type.dtype != DType::kF32) {
    apply(op::Unary{op::Unary::kRound});
    apply(op::Cast{type.dtype});
  }

  // All other ways from the input end at that value, or they would have no input to start from.
  Rewriter rewriter(graph, std::move(target), inputs);
  rewriter.bind(placed.geometry.since, x);
  std::set<ValueId> left_out{input};
  for (const Node& node : graph.nodes()) {
    if (node.output() == placed.geometry.since) continue;
    if (std::ranges::any_of(node.inputs, [&](ValueId id) { return left_out.contains(id); })) {
      left_out.insert(node.outputs.begin(), node.outputs.end());
    } else {
      rewriter.copy(node);
    }
  }
  require(std::ranges::none_of(graph.outputs(), [&](ValueId id) { return left_out.contains(id); }),
          ErrorCode::kUnsupported,
          "the network reads its input at more than one size, so Besra cannot tell which of them "
          "its boxes are measured in");
  return std::move(rewriter).finish();
}

bool precedes_layers(const Network& network, std::initializer_list<std::string_view> types) {
  std::set<std::string_view> from_input;
  for (const TensorInfo& input : network.inputs) {
    if (input.shape.size() >= 3 && input.name != "pixel_mask") from_input.insert(input.name);
  }
  for (const Layer& layer : network.layers) {
    const std::string& type = layer.type;
    const bool ends = type.find("Conv") != type.npos || type.find("MatMul") != type.npos ||
                      type == "Shape" || type.ends_with("Pool");
    if (ends || std::ranges::none_of(layer.inputs, [&](const std::string& name) {
          return from_input.contains(name);
        })) {
      continue;
    }
    if (std::ranges::count(types, type) > 0) return true;
    from_input.insert(layer.outputs.begin(), layer.outputs.end());
  }
  return false;
}

}  // namespace besra::heads
