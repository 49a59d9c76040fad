#include "backends/cuda/pipeline/batch.hpp"

namespace besra::cuda {
namespace {

bool is_image(InputRole role) {
  return role == InputRole::kImage || role == InputRole::kImageChannelsLast;
}

bool same_place(const Placement& a, const Placement& b) {
  return a.source == b.source && a.resized == b.resized && a.left == b.left && a.top == b.top;
}

std::vector<std::vector<Address>> output_addresses(const LoadedNetwork& network) {
  std::vector<std::vector<Address>> addresses(network.plan().images);
  for (int64_t image = 0; image < std::ssize(addresses); ++image) {
    for (const ValueId id : network.graph().outputs()) {
      addresses[image].push_back(network.address(id, image));
    }
  }
  return addresses;
}

}  // namespace

NetworkPlan plan_detection(const DetectionGraph& source, PlanOptions options) {
  const auto image = std::ranges::find_if(source.input_roles, is_image);
  options.free_input = static_cast<int>(image - source.input_roles.begin());
  return plan_with_sparse_head(source, options);
}

Batch::Batch(Gpu& gpu, const DetectionGraph& source, NetworkPlan plan, Tuning tuning,
             const Stream& stream, const LoadedNetwork* twin)
    : kernels_(gpu.kernels),
      source_(source),
      network_(gpu, std::move(plan), tuning, stream, twin),
      decoding_(network_.plan().decoding ? *network_.plan().decoding : source.decoding),
      sparse_head_(gpu, network_, decoding_, stream),
      decoder_(gpu.kernels, decoding_, output_addresses(network_), network_.may_overflow(), stream),
      placements_(network_.plan().images),
      texts_(network_.plan().images) {
  graph_for({});
}

const LaunchGraph& Batch::graph_for(const Selection& selection) {
  const bool key = uses_matrix_nms(selection);
  if (!graphs_.contains(key)) graphs_.emplace(key, make_graph(selection));
  return graphs_.at(key);
}

LaunchGraph Batch::make_graph(const Selection& selection) {
  const NetworkPlan& plan = network_.plan();
  LaunchOrder order;
  for (std::size_t i = 0; i < source_.input_roles.size(); ++i) {
    if (!is_image(source_.input_roles[i])) continue;
    const ValueId id = plan.graph.inputs()[i];
    order.add_in_turn(
        {preprocess_launch(source_.preprocess, source_.input_size, plan.layout.places[id],
                           plan.images, decoder_.image_parameters(), network_.address(id))});
  }
  network_.add_to(order);
  sparse_head_.add_with_search(order, decoder_);
  order.add_in_turn(decoder_.selection_launches(selection));

  // All at once, so that they compile side by side.
  std::vector<KernelSource> sources = finishing_kernels(source_.decoding);
  sources.push_back(deliver_kernel());
  for (const Launch& launch : order.launches) {
    if (!launch.foreign) sources.push_back(launch.kernel);
  }
  kernels_.prepare(sources);
  return {kernels_, order.launches, order.after};
}

bool Batch::switch_to_tuned(const Stream& stream) {
  if (!network_.switch_to_tuned(stream)) return false;
  graphs_.clear();
  return true;
}

void Batch::enqueue(std::span<const DeviceImage> images, const TextValues& text,
                    const Selection& selection, const std::optional<Destination>& results,
                    const AlarmReport& alarms, const Stream& stream) {
  std::vector<ImageParameters> parameters;
  parameters.reserve(images.size());
  for (int i = 0; i < std::ssize(images); ++i) {
    const Placement& placement = images[i].placement;
    if (!same_place(placement, placements_[i])) write_side_inputs(i, placement, stream);
    placements_[i] = placement;
    if (text != texts_[i]) write_text(i, text, stream);
    texts_[i] = text;
    parameters.push_back(describe_image(images[i]));
    parameters.back().rule = overlap_rule(selection, placement);
    parameters.back().to_source = way_to_source(source_.decoding.space, placement);
    std::tie(parameters.back().input_columns, parameters.back().input_rows) = input_axes(placement);
  }
  const LaunchGraph& graph = graph_for(selection);
  const int64_t count = std::ssize(images);
  const auto [table, arrays] = place_results(results, selection, count, stream);
  decoder_.prepare(parameters, selection, table, alarms, stream);
  graph.run(stream);

  // These take the call's own arrays as arguments, so they are not in the graph.
  for (int64_t image = 0; table.prototypes != nullptr && image < count; ++image) {
    const ValueId maps = network_.graph().outputs()[source_.decoding.prototypes.field.output];
    stream.copy(reinterpret_cast<Address>(from_image(table, image).prototypes),
                network_.address(maps, image), table.prototype_floats * sizeof(float));
  }
  std::vector<Launch> launches =
      extras_launches(source_.decoding, selection, decoder_.arguments(), table, count);
  if (arrays)
    std::ranges::move(result_launches({table, *arrays}, count), std::back_inserter(launches));
  for (const Launch& launch : launches) kernels_.launch(launch, stream);
}

Batch::ResultPlaces Batch::place_results(const std::optional<Destination>& results,
                                         const Selection& selection, int64_t images,
                                         const Stream& stream) {
  if (results && std::holds_alternative<FindingTable>(*results))
    return {std::get<FindingTable>(*results)};
  const Decoding& decoding = source_.decoding;
  int64_t room = results ? std::get<DeviceDetections>(*results).capacity : on_host_.room();
  // Later boxes move up where masks are empty.
  if (results && selection.drops_empty_masks) {
    room = std::max<int64_t>({room, selection.max_detections, kUsualCapacity});
  }
  const int capacity = capacity_for(decoding, selection, room);
  ResultPlaces places{.arrays =
                          results ? arrays_of(std::get<DeviceDetections>(*results))
                                  : on_host_.prepare(parts_of(decoding), images, capacity, stream)};
  const ResultParts parts = parts_needed(decoding, selection, *places.arrays);
  lay_out(findings_, stream, [&](ArrayLayout& layout) {
    places.table = add_table(layout, network_.plan().images, capacity, parts);
    add_mask_values(layout, places.table, network_.plan().images, decoding);
  });
  return places;
}

void Batch::write_side_inputs(int image, const Placement& placement, const Stream& stream) const {
  for (std::size_t i = 0; i < source_.input_roles.size(); ++i) {
    if (is_image(source_.input_roles[i]) || source_.input_roles[i] == InputRole::kText) continue;
    const ValueId id = network_.graph().inputs()[i];
    const Tensor values = side_input(source_.input_roles[i], network_.graph().type(id), placement);
    stream.upload(network_.address(id, image), bytes_in(values));
  }
}

void Batch::write_text(int image, const TextValues& text, const Stream& stream) const {
  for (std::size_t i = 0; i < source_.input_roles.size(); ++i) {
    if (source_.input_roles[i] != InputRole::kText) continue;
    stream.upload(network_.address(network_.graph().inputs()[i], image), bytes_in(text->at(i)));
  }
}

bool Batch::read(std::span<Detections> results, std::span<const std::string> labels,
                 HostThreads& threads) {
  if (on_host_.grow_if_full()) return false;
  on_host_.read(results, labels, threads);
  for (std::size_t image = 0; image < results.size(); ++image) {
    results[image].width = placements_[image].source.width;
    results[image].height = placements_[image].source.height;
  }
  return true;
}

}  // namespace besra::cuda
