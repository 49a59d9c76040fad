#include "backends/cuda/plan/direct_results.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "graph/rewrite.hpp"
#include "passes/strided_view.hpp"

namespace besra::cuda {
namespace {

/// A kernel that runs anyway copies fewer elements than this in next to no time.
constexpr int64_t kLeastSavedElements = 1 << 17;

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
  std::vector<Modes> axes;
};

/// The regions of a move's inputs; none if one has no such description.
std::vector<Region> input_regions(const Graph& graph, const Region& region) {
  const Node& node = *graph.producer(region.id);
  if (const auto* concat = node.as<op::Concat>()) {
    const Modes along = coalesced(region.axes[concat->axis]);
    if (along.size() != 1) return {};
    std::vector<Region> regions;
    int64_t offset = region.offset;
    for (const ValueId id : node.inputs) {
      const int64_t extent = graph.shape(id)[concat->axis];
      regions.push_back({id, offset, region.axes});
      regions.back().axes[concat->axis] = {{extent, along[0].stride}};
      offset += extent * along[0].stride;
    }
    return regions;
  }
  Region input{node.inputs[0], region.offset, region.axes};
  if (const auto* transpose = node.as<op::Transpose>()) {
    for (std::size_t axis = 0; axis < region.axes.size(); ++axis) {
      input.axes[transpose->order[axis]] = region.axes[axis];
    }
    return {input};
  }
  const auto axes = split_by_axes(joined(region.axes), graph.shape(input.id));
  if (!axes) return {};
  input.axes = *axes;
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
    const Shape strides = strides_of(graph_.shape(id), place);
    Region whole{id, place.offset};
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      whole.axes.push_back({{graph_.shape(id)[axis], strides[axis]}});
    }
    std::vector<Region> parts = input_regions(graph_, whole);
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
    const Modes images = coalesced(region.axes[0]);
    const Modes pixels = joined({region.axes[1], region.axes[2]});
    const Modes channels = coalesced(region.axes[3]);
    const Shape& shape = graph_.shape(region.id);
    const bool has_rows = pixels.size() == 2 && pixels[1].extent == shape[2];
    const bool fills_batch =
        images.empty() || images == Modes{{shape[0], target.image_stride / shape[0]}};
    if ((pixels.size() != 1 && !has_rows) || channels.size() > 2 || !fills_batch ||
        target.image_stride % shape[0] != 0 || layout_.places[region.id].buffer == target.buffer) {
      return std::nullopt;
    }
    Place place{.is_stored = true,
                .buffer = target.buffer,
                .dtype = target.dtype,
                .offset = region.offset,
                .row_stride = pixels.back().stride,
                .image_stride = target.image_stride,
                .part = Place::Part{.map_row_stride = has_rows ? pixels[0].stride : 0}};
    const bool is_dense = conv.as<op::Conv>()->groups == 1;
    if (place.row_stride == 1) {
      // Only on the tensor cores does a warp hold neighbouring pixels of one filter.
      if (!is_dense || layout_.places[conv.inputs[0]].dtype == DType::kF32 ||
          place.dtype != DType::kF32 || channels.size() > 1) {
        return std::nullopt;
      }
      if (!channels.empty()) place.part->band_stride = channels[0].stride;
      return place;
    }
    if (channels.empty() || channels.back().stride != 1) return std::nullopt;
    if (channels.size() == 2) {
      if (!is_dense || channels[1].extent % 16 != 0) return std::nullopt;
      place.part->band_stride = channels[0].stride;
      place.part->band = channels[1].extent;
    }
    const auto is_aligned = [&](int64_t elements) {
      return elements * size_of(place.dtype) % 16 == 0;
    };
    const std::array steps{place.offset, place.row_stride, place.image_stride / shape[0],
                           place.part->band_stride, place.part->map_row_stride};
    return std::ranges::all_of(steps, is_aligned) ? std::optional(place) : std::nullopt;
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
