#include "backends/cpu/lazy_branches.hpp"

#include "backends/cpu/rewrites.hpp"
#include "detect/candidate.hpp"
#include "detect/sparse_head.hpp"
#include "detect/stages.hpp"
#include "graph/rewrite.hpp"
#include "passes/sparse_convs.hpp"
#include "plan/host_pipeline.hpp"

namespace besra::cpu {
namespace {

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
  const std::vector<bool> is_lazy = find_sparse_convs(graph, find_sparse_outputs(graph, decoding),
                                                      [](const Node&) { return true; });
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
    for (const Field& field : sparse_fields(level)) {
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
