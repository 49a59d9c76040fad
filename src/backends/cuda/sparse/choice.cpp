#include "backends/cuda/sparse/choice.hpp"

#include <algorithm>
#include <map>

#include "backends/cuda/conv/launchers/gather.hpp"
#include "backends/cuda/plan/fusion.hpp"
#include "passes/sparse_convs.hpp"

namespace besra::cuda {
namespace {

/// A map's bitmap must fit in the shared memory of list_pixels.cu.
constexpr int64_t kMostBitmapWords = 12000;

/// The share of a map that a layer is expected to compute. Objects fill a few percent of a photo's
/// cells, in clusters that each step back along the branch widens.
double expected_share(int radius) { return std::min(1.0, 0.05 + 0.1 * radius); }

double dense_cycles(const Graph& graph, const Node& node, int64_t images,
                    const DeviceInfo& device) {
  constexpr double kTensorCoreShare = 0.7;
  const TensorType& input = graph.type(node.inputs[0]);
  const TensorType& output = graph.type(node.output());
  const int bytes = input.dtype == DType::kI8 ? 1 : 2;
  const bool is_output = std::ranges::count(graph.outputs(), node.output()) > 0;
  const auto traffic =
      static_cast<double>(input.size() * bytes + output.size() * (is_output ? 4 : bytes));
  const double products = static_cast<double>(output.shape[1] * output.shape[2]) *
                          static_cast<double>(graph.type(node.inputs[1]).size());
  const auto times = static_cast<double>(images);
  return std::max(
      device.memory_cycles(times * traffic),
      times * products /
          (kTensorCoreShare * device.products_per_cycle(bytes) * device.multiprocessors));
}

/// Dense layers run beside the scores' layers, so they cost only their work. Sparse ones follow the
/// scores and each other, so their latencies add up too.
bool pays(const Graph& graph, const std::vector<bool>& is_sparse, int64_t images,
          const DeviceInfo& device) {
  constexpr double kListingMicroseconds = 4;
  constexpr double kGatherSlowdown = 1.3;
  const std::vector<BranchPlace> places = place_in_branches(graph, is_sparse);
  double saved = 0;
  std::map<int, double> latencies;  // By depth.
  for (std::size_t i = 0; i < is_sparse.size(); ++i) {
    if (!is_sparse[i]) continue;
    const Node& node = graph.nodes()[i];
    saved += dense_cycles(graph, node, images, device) *
             (1 - kGatherSlowdown * expected_share(places[i].radius));
    const int64_t depth_bytes = extent_between(graph.shape(node.inputs[1]), 1, 4) *
                                (graph.type(node.inputs[0]).dtype == DType::kI8 ? 1 : 2);
    double& latency = latencies[places[i].depth];
    latency = std::max(latency, gather_latency_cycles(depth_bytes, device));
  }
  for (const auto& [depth, latency] : latencies) saved -= latency;
  return saved > kListingMicroseconds * device.megahertz;
}

}  // namespace

bool may_be_sparse(const Graph& graph, const Node& node) {
  const Shape& shape = graph.shape(node.output());
  return is_tuned_conv(graph, node) && can_gather(*node.as<op::Conv>()) &&
         graph.type(node.output()).size() > 0 && !graph.constant(node.inputs[0]) &&
         shape[1] * ceil_div(shape[2], 32) <= kMostBitmapWords;
}

std::vector<bool> choose_sparse_convs(const Graph& graph, const std::vector<bool>& sparse_outputs,
                                      int64_t images, const DeviceInfo& device) {
  std::vector<bool> is_sparse = find_sparse_convs(
      graph, sparse_outputs, [&](const Node& node) { return may_be_sparse(graph, node); });
  if (std::ranges::count(is_sparse, true) > 0 && !pays(graph, is_sparse, images, device))
    is_sparse.assign(is_sparse.size(), false);
  return is_sparse;
}

std::vector<BranchPlace> place_in_branches(const Graph& graph, const std::vector<bool>& is_sparse) {
  std::vector<BranchPlace> places(is_sparse.size());
  std::vector<std::pair<int, int>> links;  // A sparse convolution, and the one that it reads.
  for (int i = 0; i < std::ssize(is_sparse); ++i) {
    const int source = is_sparse[i] ? graph.value(graph.nodes()[i].inputs[0]).producer : -1;
    if (source < 0 || !is_sparse[source]) continue;
    places[i].depth = places[source].depth + 1;
    links.emplace_back(i, source);
  }
  for (auto link = links.rbegin(); link != links.rend(); ++link) {
    const auto [reader, source] = *link;
    const op::Window& window = graph.nodes()[reader].as<op::Conv>()->window;
    const int reach =
        std::max(std::ranges::max(window.pad_before), std::ranges::max(window.pad_after));
    places[source].radius = std::max(places[source].radius, places[reader].radius + reach);
  }
  return places;
}

}  // namespace besra::cuda
