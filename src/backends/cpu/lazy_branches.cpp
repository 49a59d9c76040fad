#include "backends/cpu/lazy_branches.hpp"

#include "backends/cpu/rewrites.hpp"
#include "detect/candidate.hpp"
#include "detect/stages.hpp"
#include "graph/rewrite.hpp"
#include "plan/host_pipeline.hpp"
#include "reference/reference.hpp"

namespace besra::cpu {
namespace {

/// What is read only at the cells that pass a first test, each with its number of channels. That
/// test is of the objectness if there is one, and else of the scores.
std::vector<std::pair<Field, int>> detail_fields(const Level& level) {
  std::vector<std::pair<Field, int>> fields{
      {level.boxes, 4 * level.box_coding.bins},
      {level.angles, level.angle_coding.sine_cosine ? 2 : 1},
      {level.keypoints, level.keypoint_coding.count * level.keypoint_coding.values},
      {level.mask_weights, level.mask_channels}};
  if (level.objectness.exists()) {
    fields.insert(fields.end(), {{level.classes, level.class_channels}, {level.uncertainties, 4}});
  }
  std::erase_if(fields, [](const auto& field) { return !field.first.exists(); });
  return fields;
}

/// Whether each of the level's cells has the field in its own pixel of an image of `shape`.
bool lies_in_pixels(const Level& level, const Field& field, int channels, const Shape& shape) {
  return shape == Shape{1, level.rows, level.columns, field.cell_stride} &&
         std::min({field.offset, field.anchor_stride, field.channel_stride}) >= 0 &&
         field.at(level.anchors - 1, 0, channels - 1) < field.cell_stride;
}

/// By node: the convolutions that only the details of candidates depend on.
std::vector<bool> find_lazy_nodes(const Graph& graph, const Decoding& decoding) {
  std::vector<bool> is_lazy(graph.nodes().size());
  std::vector<bool> is_needed_whole(graph.values().size());
  const auto need = [&](const Field& field) {
    if (field.exists()) is_needed_whole[graph.outputs()[field.output]] = true;
  };
  need(decoding.prototypes.field);
  for (const Level& level : decoding.levels) {
    for (const Field& field : {level.objectness, level.class_ids, level.count}) need(field);
    if (!level.objectness.exists()) {
      need(level.classes);
      need(level.uncertainties);
    }
    for (const auto& [field, channels] : detail_fields(level)) {
      if (!lies_in_pixels(level, field, channels, graph.shape(graph.outputs()[field.output]))) {
        need(field);
      }
    }
  }
  // An output that is an input, a constant or a repeat is filled only after the run, which is too
  // late to choose cells by it.
  for (const ValueId id : graph.outputs()) {
    if (graph.producer(id) == nullptr || std::ranges::count(graph.outputs(), id) > 1)
      return is_lazy;
  }
  for (auto i = std::ssize(graph.nodes()) - 1; i >= 0; --i) {
    const Node& node = graph.nodes()[i];
    const auto* conv = node.as<op::Conv>();
    is_lazy[i] = conv != nullptr && conv->residual == op::Conv::kNoResidual &&
                 graph.shape(node.output())[0] == 1 && !is_needed_whole[node.output()];
    for (std::size_t k = is_lazy[i] ? 1 : 0; k < node.inputs.size(); ++k)
      is_needed_whole[node.inputs[k]] = true;
  }
  return is_lazy;
}

Graph move_to_end(const Graph& graph, const std::vector<bool>& moves) {
  Rewriter rewriter(graph);
  for (const bool turn : {false, true}) {
    for (std::size_t i = 0; i < moves.size(); ++i) {
      if (moves[i] == turn) rewriter.copy(graph.nodes()[i]);
    }
  }
  return std::move(rewriter).finish();
}

}  // namespace

void separate_objectness(Graph& graph, Decoding& decoding) {
  // With fewer filters, the whole convolution takes hardly longer than its objectness alone.
  constexpr int64_t kLeastFilters = 24;
  for (Level& level : decoding.levels) {
    Field& field = level.objectness;
    if (!field.exists()) continue;
    const Node* producer = graph.produced_by<op::Conv>(graph.outputs()[field.output]);
    if (producer == nullptr || producer->inputs.size() != 3 ||
        producer->as<op::Conv>()->groups != 1 || field.cell_stride < kLeastFilters ||
        !lies_in_pixels(level, field, 1, graph.shape(producer->output()))) {
      continue;
    }
    // A quantised convolution would need its input in floats for this.
    if (!graph.constant(producer->inputs[1]) ||
        graph.produced_by<op::Dequantize>(producer->inputs[0]) != nullptr)
      continue;
    Node conv = *producer;
    std::vector<int64_t> filters(level.anchors);
    for (int anchor = 0; anchor < level.anchors; ++anchor) filters[anchor] = field.at(anchor, 0, 0);
    const ValueId chosen = graph.add_constant(make_vector(filters));
    for (const int i : {1, 2})
      conv.inputs[i] = reference::add_or_fold(graph, op::Gather{0}, {conv.inputs[i], chosen});

    std::vector<ValueId> outputs = graph.outputs();
    field = {.output = static_cast<int>(outputs.size()),
             .anchor_stride = 1,
             .cell_stride = level.anchors,
             .squash = field.squash};
    outputs.push_back(graph.add(conv.op, conv.inputs, conv.name));
    graph.set_outputs(std::move(outputs));
  }
}

std::unique_ptr<Pipeline> make_lazy_pipeline(const DetectionGraph& source, const Machine& machine,
                                             ThreadPool& pool, WeightCache& weights) {
  const auto graph = std::make_shared<DetectionGraph>(source);
  separate_objectness(graph->graph, graph->decoding);
  const auto network =
      std::make_shared<LazyNetwork>(graph->graph, graph->decoding, machine, pool, weights);
  // The function keeps the graph alive for the pipeline.
  const auto run = [graph, network](auto inputs, auto outputs, const Selection& selection) {
    network->run(inputs, outputs, selection);
  };
  return make_host_pipeline(*graph, run, pool);
}

LazyNetwork::LazyNetwork(const Graph& source, const Decoding& decoding, const Machine& machine,
                         ThreadPool& pool, WeightCache& weights)
    : levels_(decoding.levels), scoring_(decoding) {
  Graph graph = rewrite_for_cpu(source, machine);
  const std::vector<bool> is_lazy = find_lazy_nodes(graph, decoding);
  graph = move_to_end(graph, is_lazy);
  first_lazy_ = static_cast<int>(std::ranges::count(is_lazy, false));
  const auto conv_of = [&](ValueId id) {
    return std::max(graph.value(id).producer - first_lazy_, -1);
  };
  for (const Node& node : std::span(graph.nodes()).subspan(first_lazy_)) {
    const Shape& shape = graph.shape(node.output());
    convs_.push_back({node.as<op::Conv>()->window, shape[1], shape[2], conv_of(node.inputs[0]),
                      std::vector<std::uint8_t>(shape[1] * shape[2])});
  }
  for (Level& level : scoring_.levels) {
    std::vector<int>& convs = level_convs_.emplace_back();
    for (const auto& [field, channels] : detail_fields(level)) {
      const int conv = conv_of(graph.outputs()[field.output]);
      if (conv >= 0) convs.push_back(conv);
    }
    level.boxes = {};
    if (level.objectness.exists()) level.rows = 0;
  }
  program_ = std::make_unique<CpuProgram>(graph, machine, pool, weights, first_lazy_);
}

void LazyNetwork::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                      const Selection& selection) {
  program_->run(inputs, outputs, [&](int node) -> const std::uint8_t* {
    if (node < first_lazy_) return nullptr;
    if (node == first_lazy_) mark_candidates(outputs, selection);
    const std::vector<std::uint8_t>& wanted = convs_[node - first_lazy_].wanted;
    const bool is_dense = 2 * std::ranges::count(wanted, 1) > std::ssize(wanted);
    return is_dense ? nullptr : wanted.data();
  });
}

void LazyNetwork::mark_candidates(std::span<const Tensor> outputs, const Selection& selection) {
  for (LazyConv& conv : convs_) std::ranges::fill(conv.wanted, 0);
  std::vector<const float*> data;
  for (const Tensor& output : outputs) data.push_back(output.values<float>().data());
  const auto mark = [&](int level, int cell) {
    for (const int conv : level_convs_[level]) convs_[conv].wanted[cell] = 1;
  };
  for (const Candidate& candidate : find_candidates(scoring_, data, selection)) {
    mark(candidate.level, candidate.index / levels_[candidate.level].anchors);
  }
  float lowest = kHugeFloat;
  for (const float threshold : score_thresholds(selection, scoring_.classes))
    lowest = std::min(lowest, threshold);
  for (int i = 0; i < std::ssize(levels_); ++i) {
    const Level& level = levels_[i];
    const Field& field = level.objectness;
    if (!field.exists()) continue;
    const float cut = raw_threshold(level, field, lowest);
    for (int cell = 0; cell < level.rows * level.columns; ++cell) {
      for (int anchor = 0; anchor < level.anchors; ++anchor) {
        if (data[field.output][field.at(anchor, cell, 0)] > cut) mark(i, cell);
      }
    }
  }
  for (auto conv = convs_.rbegin(); conv != convs_.rend(); ++conv) {
    if (conv->source >= 0) mark_inputs(*conv, convs_[conv->source]);
  }
}

void LazyNetwork::mark_inputs(const LazyConv& conv, LazyConv& source) {
  const op::Window& window = conv.window;
  for (int64_t pixel = 0; pixel < std::ssize(conv.wanted); ++pixel) {
    if (conv.wanted[pixel] == 0) continue;
    const int64_t top = pixel / conv.width * window.stride[0] - window.pad_before[0];
    const int64_t left = pixel % conv.width * window.stride[1] - window.pad_before[1];
    for (int64_t ky = 0, y = top; ky < window.size[0]; ++ky, y += window.dilation[0]) {
      for (int64_t kx = 0, x = left; kx < window.size[1]; ++kx, x += window.dilation[1]) {
        if (0 <= y && y < source.height && 0 <= x && x < source.width)
          source.wanted[y * source.width + x] = 1;
      }
    }
  }
}

}  // namespace besra::cpu
