#include "backends/cuda/plan/direct_results.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "graph/rewrite.hpp"
#include "passes/strided_view.hpp"

namespace besra::cuda {
namespace {

/// A kernel that runs anyway copies fewer elements than this in next to no time.
constexpr int64_t kLeastSavedElements = 1 << 21;

bool only_rearranges(const Node& node) {
  return node.as<op::Reshape>() != nullptr || node.as<op::Transpose>() != nullptr ||
         node.as<op::Concat>() != nullptr;
}

/// Appends the convolutions that `id` is made of by moves, if those are all that reads them.
bool find_sources(const Graph& graph, const std::vector<int>& uses, ValueId id,
                  std::vector<const Node*>& sources) {
  std::vector<ValueId> open{id};
  while (!open.empty()) {
    const Node* node = graph.producer(open.back());
    if (node == nullptr || uses[open.back()] != 1) return false;
    open.pop_back();
    if (is_tuned_conv(graph, *node)) {
      sources.push_back(node);
    } else if (only_rearranges(*node)) {
      open.insert(open.end(), node->inputs.begin(), node->inputs.end());
    } else {
      return false;
    }
  }
  return true;
}

/// Where the elements of a value lie in the buffer of another.
struct Region {
  ValueId id = kNoValue;
  int64_t offset = 0;
  Shape strides;
};

/// The regions of a move's inputs; none if an axis of one would not have one stride.
std::vector<Region> input_regions(const Graph& graph, const Region& region) {
  const Node& node = *graph.producer(region.id);
  const Shape& shape = graph.shape(region.id);
  if (const auto* concat = node.as<op::Concat>()) {
    std::vector<Region> regions;
    int64_t offset = region.offset;
    for (const ValueId id : node.inputs) {
      regions.push_back({id, offset, region.strides});
      offset += graph.shape(id)[concat->axis] * region.strides[concat->axis];
    }
    return regions;
  }
  Region input{node.inputs[0], region.offset};
  if (const auto* transpose = node.as<op::Transpose>()) {
    input.strides.resize(shape.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      input.strides[transpose->order[axis]] = region.strides[axis];
    }
    return {input};
  }
  Modes modes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    modes.push_back({shape[axis], region.strides[axis]});
  }
  const auto axes = split_by_axes(coalesced(modes), graph.shape(input.id));
  if (!axes) return {};
  for (const Modes& axis : *axes) {
    if (axis.size() > 1) return {};
    input.strides.push_back(axis.empty() ? 0 : axis[0].stride);
  }
  return {input};
}

class DirectStorer {
 public:
  DirectStorer(const Graph& graph, int64_t images, Fusion& fusion, Layout& layout)
      : graph_(graph), images_(images), fusion_(fusion), layout_(layout) {}

  void run() {
    for (Task& task : fusion_.tasks) {
      if (task.method == Task::kFormula && !task.results.empty() && only_rearranges(*task.node))
        shorten(task);
    }
    std::erase_if(fusion_.tasks, [](const Task& task) { return task.results.empty(); });
    std::set<int> used;
    for (const Place& place : layout_.places) used.insert(place.buffer);
    for (const int buffer : left_) {
      if (!used.contains(buffer)) layout_.buffer_bytes[buffer] = 0;
    }
  }

 private:
  using Places = std::map<ValueId, Place>;

  /// The parts that the task's kernel would write: see parts_of() in codegen/elements.cpp.
  std::vector<Region> parts_of(const Task& task) const {
    const ValueId id = task.node->output();
    const Place& place = layout_.places[id];
    std::vector<Region> parts =
        input_regions(graph_, {id, place.offset, strides_of(graph_.shape(id), place)});
    if (task.node->as<op::Transpose>() == nullptr) return parts;
    const ValueId turned = parts[0].id;
    return graph_.produced_by<op::Concat>(turned) != nullptr && !fusion_.is_stored[turned] &&
                   uses_[turned] == 1
               ? input_regions(graph_, parts[0])
               : parts;
  }

  void shorten(Task& task) {
    const Place target = layout_.places[task.node->output()];
    const std::vector<Region> parts = parts_of(task);
    std::vector<ValueId> direct;
    Places places;
    int64_t elements = 0;
    for (const Region& part : parts) {
      std::optional<Places> own = places_for(part, target);
      if (!own) continue;
      places.merge(*own);
      direct.push_back(part.id);
      elements += graph_.type(part.id).size();
    }
    const bool is_whole = !parts.empty() && direct.size() == parts.size();
    if (!is_whole && elements * images_ < kLeastSavedElements) return;
    for (const auto& [id, place] : places) {
      left_.push_back(std::exchange(layout_.places[id], place).buffer);
    }
    task.in_place = direct;
    if (is_whole) task.results.clear();
  }

  /// For all the convolutions that a part is made of, or none.
  std::optional<Places> places_for(const Region& part, const Place& target) const {
    std::vector<const Node*> sources;
    if (!find_sources(graph_, uses_, part.id, sources)) return std::nullopt;
    Places places;
    for (std::vector<Region> open{part}; !open.empty();) {
      const Region region = open.back();
      open.pop_back();
      if (graph_.type(region.id).size() == 0) return std::nullopt;
      if (graph_.produced_by<op::Conv>(region.id) != nullptr) {
        const std::optional<Place> place = conv_place(region, target);
        if (!place) return std::nullopt;
        places[region.id] = *place;
        continue;
      }
      const std::vector<Region> inputs = input_regions(graph_, region);
      if (inputs.empty() || fusion_.is_stored[region.id]) return std::nullopt;
      open.insert(open.end(), inputs.begin(), inputs.end());
    }
    return places;
  }

  /// None unless the convolution's stores would fill whole sectors of memory there.
  std::optional<Place> conv_place(const Region& region, const Place& target) const {
    const Node& conv = *graph_.producer(region.id);
    const Shape& shape = graph_.shape(region.id);
    const Shape& strides = region.strides;
    const Modes pixels = coalesced({{shape[1], strides[1]}, {shape[2], strides[2]}});
    if (pixels.size() != 1 || layout_.places[region.id].buffer == target.buffer ||
        (shape[0] > 1 && shape[0] * strides[0] != target.image_stride)) {
      return std::nullopt;
    }
    const Place place{.is_stored = true,
                      .buffer = target.buffer,
                      .dtype = target.dtype,
                      .offset = region.offset,
                      .row_stride = pixels[0].stride,
                      .image_stride = target.image_stride,
                      .column_stride = shape[3] == 1 ? 1 : strides[3],
                      .is_part = true};
    if (place.row_stride == 1) {
      // Only on the tensor cores does a warp hold neighbouring pixels of one filter.
      const bool has_fragments =
          conv.as<op::Conv>()->groups == 1 && layout_.places[conv.inputs[0]].dtype != DType::kF32;
      return has_fragments && place.dtype == DType::kF32 ? std::optional(place) : std::nullopt;
    }
    const auto vector = static_cast<int64_t>(16 / size_of(place.dtype));
    const bool is_aligned = place.offset % vector == 0 && place.row_stride % vector == 0 &&
                            place.image_stride / shape[0] % vector == 0;
    return place.column_stride == 1 && is_aligned ? std::optional(place) : std::nullopt;
  }

  const Graph& graph_;
  const int64_t images_;
  Fusion& fusion_;
  Layout& layout_;
  const std::vector<int> uses_ = graph_.use_counts();
  std::vector<int> left_;  ///< The buffers that results have moved out of.
};

}  // namespace

Graph activate_before_joining(const Graph& graph, int64_t images) {
  const std::vector<int> uses = graph.use_counts();
  std::vector<bool> is_only_moved_out(graph.values().size());
  for (const ValueId id : graph.outputs()) is_only_moved_out[id] = uses[id] == 1;
  std::map<const Node*, op::Unary> activations;  // By convolution.
  std::set<const Node*> moved;
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (!is_only_moved_out[node->output()]) continue;
    if (only_rearranges(*node)) {
      for (const ValueId id : node->inputs) is_only_moved_out[id] = uses[id] == 1;
    }
    const auto* unary = node->as<op::Unary>();
    const auto ends_plainly = [](const Node* source) {
      const op::Conv& conv = *source->as<op::Conv>();
      return conv.activation == op::Unary{} && conv.residual != op::Conv::kAfterActivation &&
             conv.integers.output.dtype == DType::kF32;
    };
    std::vector<const Node*> sources;
    if (unary == nullptr || !op::is_activation(unary->kind) ||
        graph.type(node->output()).size() * images < kLeastSavedElements ||
        !find_sources(graph, uses, node->inputs[0], sources) ||
        !std::ranges::all_of(sources, ends_plainly)) {
      continue;
    }
    for (const Node* source : sources) activations[source] = *unary;
    moved.insert(&*node);
  }
  if (moved.empty()) return graph;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    if (moved.contains(&node)) return rewriter(node.inputs[0]);
    if (!activations.contains(&node)) return kNoValue;
    op::Conv conv = *node.as<op::Conv>();
    conv.activation = activations[&node];
    return rewriter.target().add(conv, rewriter(node.inputs), node.name);
  });
}

void store_results_directly(const Graph& graph, int64_t images, Fusion& fusion, Layout& layout) {
  DirectStorer(graph, images, fusion, layout).run();
}

}  // namespace besra::cuda
