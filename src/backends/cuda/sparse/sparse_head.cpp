#include "backends/cuda/sparse/sparse_head.hpp"

#include <cstddef>

#include "backends/cuda/sparse/score_histogram.cuh"
#include "core/thread_pool.hpp"
#include "detect/sparse_head.hpp"

namespace besra::cuda {
namespace {

constexpr int64_t kMostKeysAfterCut = 1 << 15;
constexpr int64_t kMostCutBlocks = 64;  ///< For each image.

Launch sparse_launch(const std::string& name, Dim3 grid, int threads, Arguments arguments) {
  return {.kernel = {name, fmt::format("#include \"backends/cuda/sparse/{}.cu\"\n", name), true},
          .grid = grid,
          .block = {threads},
          .arguments = std::move(arguments),
          .programmatic = true};
}

PixelList list_for(const SparseLayer& layer, const Decoding& decoding) {
  PixelList list{.rows = static_cast<int>(layer.problem.input_shape[1]),
                 .columns = static_cast<int>(layer.problem.input_shape[2]),
                 .radius = layer.place.radius};
  for (int number = 0; number < std::ssize(decoding.levels); ++number) {
    const Level& level = decoding.levels[number];
    if (level.rows != list.rows || level.columns != list.columns) continue;
    if (list.end_level == 0) list.first_level = number;
    list.end_level = number + 1;
  }
  return list;
}

}  // namespace

NetworkPlan plan_with_sparse_head(const DetectionGraph& source, PlanOptions options) {
  if (source.decoding.levels.empty() || !options.allows_half)
    return plan_network(source.graph, options);
  Graph graph = source.graph;
  Decoding decoding = source.decoding;
  separate_objectness(graph, decoding);
  options.sparse_outputs = find_sparse_outputs(graph, decoding);
  if (graph.outputs().size() > source.graph.outputs().size()) {
    const std::vector<bool> chosen =
        choose_sparse_convs(graph, options.sparse_outputs, options.images, options.device);
    if (std::ranges::count(chosen, true) > 0) {
      NetworkPlan plan = plan_network(graph, options);
      plan.decoding = std::make_shared<const Decoding>(std::move(decoding));
      return plan;
    }
    options.sparse_outputs = find_sparse_outputs(source.graph, source.decoding);
  }
  return plan_network(source.graph, options);
}

SparseHead::SparseHead(Gpu& gpu, const LoadedNetwork& network, const Decoding& decoding,
                       const Stream& stream)
    : images_(network.plan().images),
      has_objectness_(!decoding.levels.empty() && decoding.levels.front().objectness.exists()),
      alarms_(network.alarms().address()) {
  const NetworkPlan& plan = network.plan();
  if (plan.sparse_layers.empty()) return;
  const std::vector<int> list_of = make_lists(plan, decoding, stream);
  load_weights(gpu, plan, stream);
  if (!has_objectness_) {
    int64_t boxes = 0;
    for (const Level& level : decoding.levels) boxes += level.size();
    cut_room_ = static_cast<unsigned>(std::min(boxes, kMostKeysAfterCut));
    cut_memory_ =
        DeviceMemory(images_ * (sizeof(ScoreHistogram) + cut_room_ * sizeof(std::uint64_t)));
    stream.fill(cut_memory_.address(), 0, cut_memory_.size());
  }
  stream.synchronize();

  std::map<std::pair<int, std::string>, int> open_groups;  // By depth and kernel.
  std::map<ValueId, int> group_of;
  for (std::size_t i = 0; i < plan.sparse_layers.size(); ++i) {
    const SparseLayer& layer = plan.sparse_layers[i];
    const Node& node = plan.graph.nodes()[layer.node];
    int& group =
        open_groups.try_emplace({layer.place.depth, gather_key(layer.problem)}, -1).first->second;
    if (group < 0 || groups_[group].layers.size() == kMostGatheredLayers) {
      group = static_cast<int>(groups_.size());
      groups_.push_back({layer.problem});
      after_.emplace_back();
    }
    const PixelList& list = lists_[list_of[i]];
    groups_[group].layers.push_back(
        {.input = as_pointer<char>(network.address(node.inputs[0])),
         .output = as_pointer<char>(network.address(node.output())),
         .packed = as_pointer<char>(weights_[i]->address()),
         .pixels = list.pixels,
         .count = as_pointer<unsigned>(list_memory_.address() + list_of[i] * sizeof(PixelList) +
                                       offsetof(PixelList, count)),
         .height = static_cast<unsigned>(list.rows),
         .width = static_cast<unsigned>(list.columns)});
    group_of[node.output()] = group;
    if (layer.place.depth > 0) after_[group].push_back(group_of.at(node.inputs[0]));
  }
  drop_implied_waits(after_);
}

std::vector<int> SparseHead::make_lists(const NetworkPlan& plan, const Decoding& decoding,
                                        const Stream& stream) {
  std::map<std::array<int, 3>, int> numbers;
  std::vector<int> list_of;
  for (const SparseLayer& layer : plan.sparse_layers) {
    const PixelList list = list_for(layer, decoding);
    const auto [found, is_new] = numbers.try_emplace({list.rows, list.columns, list.radius},
                                                     static_cast<int>(lists_.size()));
    if (is_new) lists_.push_back(list);
    list_of.push_back(found->second);
  }
  const auto pixel_bytes = [&](const PixelList& list) {
    return images_ * list.rows * list.columns * sizeof(unsigned);
  };
  std::size_t bytes = lists_.size() * sizeof(PixelList);
  std::size_t offset = bytes;
  for (const PixelList& list : lists_) bytes += pixel_bytes(list);
  list_memory_ = DeviceMemory(bytes);
  for (PixelList& list : lists_) {
    list.pixels = as_pointer<unsigned>(list_memory_.address() + offset);
    offset += pixel_bytes(list);
  }
  stream.upload(list_memory_.address(), std::as_bytes(std::span(lists_)));
  return list_of;
}

void SparseHead::load_weights(Gpu& gpu, const NetworkPlan& plan, const Stream& stream) {
  const Device& device = Device::current();
  weights_.resize(plan.sparse_layers.size());
  run_side_by_side(std::ssize(weights_), [&](int64_t i) {
    const Device::Scope scope(device);
    const ConvProblem& problem = plan.sparse_layers[i].problem;
    const Node& node = plan.graph.nodes()[plan.sparse_layers[i].node];
    const Tensor& weights = plan.graph.constant(node.inputs[1]);
    const Tensor& bias = plan.graph.constant(node.inputs[2]);
    weights_[i] = gpu.constants.get(
        {weights, bias}, gather_packing_key(problem, device.info()), stream,
        [&] { return pack_gather_weights(problem, device.info(), weights, bias); });
  });
}

void SparseHead::add_with_search(LaunchOrder& order, const Decoder& decoder) const {
  if (has_objectness_) add_layers(order, decoder);
  order.add_in_turn(decoder.search_launches());
  if (has_objectness_ || groups_.empty()) return;
  add_top_k_cut(order, decoder);
  add_layers(order, decoder);
}

void SparseHead::add_top_k_cut(LaunchOrder& order, const Decoder& decoder) const {
  const int64_t room = Device::current().info().multiprocessors / images_;
  const Dim3 grid{std::clamp<int64_t>(room, 1, kMostCutBlocks), images_};
  const Address histograms = cut_memory_.address();
  const Address scratch = histograms + images_ * sizeof(ScoreHistogram);
  order.add_in_turn(
      {sparse_launch("count_scores", grid, ScoreHistogram::kThreads,
                     Arguments::of(decoder.arguments(), histograms)),
       sparse_launch("cut_keys", grid, ScoreHistogram::kThreads,
                     Arguments::of(decoder.arguments(), histograms, scratch, cut_room_))});
}

void SparseHead::add_layers(LaunchOrder& order, const Decoder& decoder) const {
  if (groups_.empty()) return;
  int words = 0;
  for (const PixelList& list : lists_) words = std::max(words, list.rows * list.row_words());
  Launch listing = sparse_launch("list_pixels", {std::ssize(lists_), images_}, kListThreads,
                                 Arguments::of(decoder.arguments(), list_memory_.address()));
  listing.shared_bytes = words * static_cast<int>(sizeof(unsigned));
  order.add_in_turn({std::move(listing)});
  std::vector<Launch> launches;
  launches.reserve(groups_.size());
  for (const Group& group : groups_) {
    launches.push_back(
        gather_launch(group.problem, Device::current().info(), group.layers, alarms_));
  }
  order.add(std::move(launches), after_);
}

}  // namespace besra::cuda
