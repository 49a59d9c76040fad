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

/// to_detections(), a candidate at a time. On one thread, the masks would take longer than the
/// network does.
Detections draw_masks(HostThreads& threads, const Decoding& decoding, const Candidates& kept,
                      std::span<const float> extras, const float* prototypes,
                      const Placement& placement) {
  Detections result = to_detections(decoding, {{}, kept.truncated}, {}, nullptr, placement);
  result.items.resize(kept.items.size());
  const int each = decoding.levels.front().extras();
  threads.for_each(std::ssize(kept.items), [&](int64_t i) {
    Detections one = to_detections(decoding, {{kept.items[i]}}, extras.subspan(i * each, each),
                                   prototypes, placement);
    result.items[i] = std::move(one.items.front());
  });
  return result;
}

}  // namespace

NetworkPlan plan_detection(const DetectionGraph& source, PlanOptions options) {
  const auto image = std::ranges::find_if(source.input_roles, is_image);
  options.free_input = static_cast<int>(image - source.input_roles.begin());
  return plan_network(source.graph, options);
}

Batch::Batch(Gpu& gpu, const DetectionGraph& source, NetworkPlan plan, Tuning tuning,
             const Stream& stream)
    : kernels_(gpu.kernels),
      source_(source),
      network_(gpu, std::move(plan), tuning, stream),
      decoder_(gpu.kernels, source.decoding, output_addresses(network_), network_.may_overflow(),
               stream),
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
  order.add_in_turn(decoder_.search_launches());
  order.add_in_turn(decoder_.selection_launches(selection));

  // All at once, so that they compile side by side.
  std::vector<KernelSource> sources{deliver_kernel()};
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
                    const Selection& selection, const std::optional<DeviceDetections>& results,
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
  }
  const LaunchGraph& graph = graph_for(selection);
  decoder_.prepare(parameters, selection, results, alarms, stream);
  graph.run(stream);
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

bool Batch::read(std::span<Detections> results, Staging& staging, const Stream& stream) {
  if (decoder_.grow_if_full()) return false;
  const Decoding& decoding = source_.decoding;
  const Field& field = decoding.prototypes.field;
  for (int image = 0; image < std::ssize(results); ++image) {
    if (network_.alarms().is_reported(image)) continue;
    const Candidates kept = decoder_.read(image);
    const std::span<const float> extras = decoder_.read_extras(image);
    if (kept.items.empty() || decoding.levels.front().mask_channels == 0) {
      results[image] = to_detections(decoding, kept, extras, nullptr, placements_[image]);
      continue;
    }
    const Tensor maps = field.exists() ? network_.download(field.output, image, stream) : Tensor();
    results[image] = draw_masks(staging.workers(), decoding, kept, extras,
                                maps ? maps.values<float>().data() : nullptr, placements_[image]);
  }
  return true;
}

}  // namespace besra::cuda
