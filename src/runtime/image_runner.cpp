#include "runtime/image_runner.hpp"

#include <future>
#include <numeric>

#include "backends/registry/registry.hpp"
#include "core/device.hpp"
#include "core/log.hpp"
#include "core/stopwatch.hpp"
#include "core/thread_pool.hpp"
#include "detect/allowed_shapes.hpp"
#include "detect/cluster.hpp"
#include "detect/exported_values.hpp"
#include "detect/labels.hpp"
#include "detect/move_into.hpp"
#include "detect/stages.hpp"
#include "plan/tile_merger.hpp"
#include "quantize/quantize.hpp"
#include "resolve/resolve.hpp"
#include "runtime/device_detections.hpp"
#include "text/prompts.hpp"

namespace besra {
namespace {

std::vector<Frame> as_frames(std::span<const ImageView> images) {
  std::vector<Frame> frames;
  frames.reserve(images.size());
  for (const ImageView& image : images) frames.push_back({image});
  return frames;
}

/// Brings images of one input size together, so that they run as one batch.
std::vector<std::size_t> order_by_input_size(std::span<const PlacedImage> images) {
  std::vector<std::size_t> order(images.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) {
    return std::tuple(images[i].placement.input.width, images[i].placement.input.height, i);
  });
  return order;
}

/// Decodes the files whose views are empty, side by side, and points those at the result. Errors
/// count the files from `first`.
std::vector<Image> decode_the_rest(std::span<const std::span<const std::byte>> files,
                                   std::size_t first, std::span<ImageView> views,
                                   const ImageOptions& options, int threads) {
  std::vector<std::size_t> numbers;
  std::vector<std::packaged_task<Image()>> tasks;
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (views[i].width > 0) continue;
    numbers.push_back(i);
    tasks.emplace_back([&, file = files[i]] { return decode_image(file, options); });
  }
  const int count = static_cast<int>(tasks.size());
  std::vector<Image> images(count);
  if (count == 0) return images;
  ThreadPool pool(std::min(count, threads), {});
  pool.parallel_for(count, [&](int64_t index, int /*worker*/) { tasks[index](); });
  for (int i = 0; i < count; ++i) {
    views[numbers[i]] = images[i] = with_context(fmt::format("file {}", first + numbers[i]),
                                                 [&] { return tasks[i].get_future().get(); });
  }
  return images;
}

}  // namespace

ImageRunner::ImageRunner(OpenedModel opened) : shared_(std::make_shared<Shared>()) {
  const Options& options = opened.config.options;
  Model& model = opened.model;
  if (opened.config.every > 1) {
    warn("{}: its interval counts only where `besra detect` takes this file and a video",
         opened.name);
  }
  backend_ = choose_backend(opened);
  with_context(opened.name, [&] {
    check_precision(model.network, options.precision);
    model = resolve(std::move(model), options, &shared_->lifted);
    if (options.batch.max > 0) check_batch(model.allowed, options.batch.opt);
  });
  if (model.labels.empty() || counts_its_classes(model.head.family, model.head.classes)) {
    for (int id = static_cast<int>(model.labels.size()); id < model.head.classes; ++id)
      model.labels.push_back(std::to_string(id));
  }
  shared_->fixed = opened.image_options(model);
  shared_->levels = options.levels;
  shared_->guard = guard_outputs(opened);
  shared_->threads = threads_for(options);
  backend_->adopt(opened.caches);
  shared_->name = opened.name;
  shared_->model = exported::fed_past_placement(std::move(model));
  if (takes_prompts(shared_->model))
    with_context(opened.name, [&] { shared_->prompts.emplace(shared_->model, options); });
  prepare();
  shared_->lifted.reset();
  shared_->name = opened.short_name();
}

ImageRunner::ImageRunner(const ImageRunner& other)
    : shared_(other.shared_), backend_(other.backend_->clone()) {
  prepare();
}

void ImageRunner::prepare() {
  with_context(shared_->name, [&] {
    const Preprocess preprocess = overridden(*model().preprocess, shared_->fixed.preprocess);
    if (const int stride = preprocess.pad_stride; stride > 0) {
      // Each step of either side is a shape. Making its graph takes most of the time, and its plan
      // most of the memory, so all graphs are kept, and the plans of the commonest.
      constexpr std::size_t kPlans = 16;
      shared_->graphs.reserve((preprocess.size.width + preprocess.size.height) / stride);
      plans_.reserve(kPlans);
    }
    const Text text = usual_text();
    if (preprocess.size != Size{}) plan_for(preprocess.size, preprocess.interpolation, text);
  });
  backend_->finish_loading();
}

std::vector<Detections> ImageRunner::detect(std::span<const ImageView> images,
                                            const DetectOptions& options) {
  return detect(as_frames(images), options);
}

std::vector<Detections> ImageRunner::detect(std::span<const Frame> frames,
                                            const DetectOptions& options) {
  const std::lock_guard lock(mutex_);
  // The caller may have just put the work that writes the pixels there.
  if (std::ranges::any_of(frames, &ImageView::on_device, &Frame::image))
    backend_->await_default_stream();
  return detect_locked(frames, options);
}

std::vector<Detections> ImageRunner::detect_encoded(
    std::span<const std::span<const std::byte>> files, const DetectOptions& options) {
  // Bounds the memory that decoded pictures take.
  constexpr std::size_t kMostDecoded = 64;
  std::vector<Detections> results;
  const std::lock_guard lock(mutex_);
  if (files.empty()) return detect_locked({}, options);  // It checks the options.
  while (results.size() < files.size()) {
    const auto some =
        files.subspan(results.size(), std::min(kMostDecoded, files.size() - results.size()));
    // A device's decoder knows nothing of levels.
    std::vector<ImageView> views =
        shared_->levels ? std::vector<ImageView>(some.size()) : backend_->decode(some);
    const std::vector<Image> on_host =
        decode_the_rest(some, results.size(), views, {shared_->levels}, shared_->threads);
    std::ranges::move(detect_locked(as_frames(views), options), std::back_inserter(results));
  }
  return results;
}

void ImageRunner::enqueue(std::span<const ImageView> images, const DeviceDetections& results,
                          void* stream, const DetectOptions& options) {
  const Selection selection = selection_for(options);
  require(!model().head.clustering, ErrorCode::kUnsupported,
          "{}: a DeepStream config's clustering runs on the CPU, so it needs detect()",
          shared_->name);
  check_arrays_given(results);
  const Text text = text_for(options);
  const std::optional<Tiles> tiles = tiles_for(options);
  const std::lock_guard lock(mutex_);
  if (!tiles) {
    require(!shared_->fixed.crop, ErrorCode::kUnsupported,
            "{}: an engine with a crop needs detect()", shared_->name);
    for_each_group(placed(as_frames(images)), text, [&](Plan& plan, auto group, std::size_t first) {
      check_arrays_fit(results, plan.graph->decoding);
      plan.pipeline->enqueue(group, selection, from_image(results, first), stream);
    });
    return;
  }
  TileMerger* merger = backend_->tile_merger();
  require(merger != nullptr, ErrorCode::kInvalidArgument,
          "enqueue() needs Besra's own CUDA back end");
  for (std::size_t i = 0; i < images.size(); ++i) {
    const Frame frame{images[i]};
    const TiledImage tiled = tiled_image(frame, tiling_of(frame, *tiles), *tiles, text);
    with_context(shared_->name, [&] {
      check_arrays_fit(results, tiled.groups.front().graph->decoding);
      merger->enqueue(tiled, selection, from_image(results, i), stream);
    });
  }
}

void ImageRunner::release_buffers() {
  const std::lock_guard lock(mutex_);
  plans_.clear();
  warm_tilings_.clear();
  backend_->release_buffers();
}

std::vector<Detections> ImageRunner::detect_locked(std::span<const Frame> frames,
                                                   const DetectOptions& options) {
  const std::optional<Tiles> tiles = tiles_for(options);
  if (!tiles) return detect_whole(frames, options);
  std::vector<Detections> results;
  results.reserve(frames.size());
  for (const Frame& frame : frames) results.push_back(detect_in_tiles(frame, *tiles, options));
  return results;
}

std::vector<Detections> ImageRunner::detect_whole(std::span<const Frame> frames,
                                                  const DetectOptions& options) {
  Selection selection = selection_for(options);
  const Text text = text_for(options);
  const Stopwatch stopwatch;
  const std::optional<Clustering>& clustering = model().head.clustering;
  // Clustering needs every box, so it applies the limit itself.
  const int limit = clustering ? std::exchange(selection.max_detections, 0) : 0;
  const std::vector<PlacedImage> images = placed(frames);
  const std::vector<std::size_t> order = order_by_input_size(images);
  std::vector<PlacedImage> sorted;
  sorted.reserve(images.size());
  for (const std::size_t i : order) sorted.push_back(images[i]);
  std::vector<Detections> found(images.size());
  StageTimes stages;
  bool is_warm = !images.empty();
  for_each_group(sorted, text, [&](Plan& plan, auto group, std::size_t first) {
    plan.pipeline->detect(group, selection, std::span(found).subspan(first, group.size()), stages);
    if (plan.warm_batches.insert(group.size()).second) is_warm = false;
  });
  std::vector<Detections> results(images.size());
  for (std::size_t i = 0; i < order.size(); ++i) results[order[i]] = std::move(found[i]);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (clustering) {
      cluster(results[i], overridden(*clustering, options), selection, images[i].placement, limit);
      for (Detection& detection : results[i].items) set_label(detection, labels_for(text));
    }
    if (const auto& crop = frames[i].crop ? frames[i].crop : shared_->fixed.crop) {
      move_into(results[i], crop->left, crop->top, {frames[i].image.width, frames[i].image.height});
    }
  }
  if (is_warm) times_.add(stages, stopwatch.milliseconds());
  return results;
}

std::vector<PlacedImage> ImageRunner::placed(std::span<const Frame> frames) const {
  std::vector<PlacedImage> images;
  images.reserve(frames.size());
  for (const Frame& frame : frames)
    images.push_back(place(*model().preprocess, with_defaults(frame, shared_->fixed)));
  return images;
}

void ImageRunner::for_each_group(
    std::span<const PlacedImage> images, const Text& text,
    const std::function<void(Plan&, std::span<const PlacedImage>, std::size_t)>& visit) {
  const auto key_of = [&](std::size_t i) {
    return std::pair(images[i].placement.input, images[i].preprocess.interpolation);
  };
  for (std::size_t first = 0, last = 0; first < images.size(); first = last) {
    while (last < images.size() && key_of(last) == key_of(first)) ++last;
    with_context(shared_->name, [&] {
      Plan& plan = plan_for(key_of(first).first, key_of(first).second, text);
      if (text) plan.pipeline->set_text(text->values);
      plan.pipeline->set_labels(labels_for(text));
      visit(plan, images.subspan(first, last - first), first);
    });
  }
}

DetectorInfo ImageRunner::info() const {
  const Preprocess preprocess = overridden(*model().preprocess, shared_->fixed.preprocess);
  DetectorInfo info{.family = model().head.family,
                    .input_size = preprocess.size,
                    .max_batch = backend_->largest_batch(),
                    .max_detections = model().head.defaults.max_detections,
                    .top_k = model().head.defaults.top_k,
                    .has_nms = suppresses(model().head),
                    .levels = shared_->levels,
                    .takes_prompts = takes_prompts(model())};
  const auto graph =
      graph_for(place(preprocess, Size{640, 640}).input, preprocess.interpolation, usual_text());
  for (const Level& level : graph->decoding.levels) {
    info.stride = std::max(info.stride, static_cast<int>(std::lround(level.stride_x)));
  }
  const ResultParts parts = parts_of(graph->decoding);
  info.keypoint_count = parts.keypoint_count;
  info.has_masks = parts.has_masks;
  info.has_rotated_boxes = parts.has_rotated_boxes;
  return info;
}

std::shared_ptr<const DetectionGraph> ImageRunner::graph_for(Size size, Interpolation interpolation,
                                                             const Text& text) const {
  return shared_->graphs.get({size, interpolation, text ? text->signature : ""}, [&] {
    check_input_size(model(), size);
    const auto graph_of = [&](const Model& detector) {
      return detection_graph_for(*backend_, detector, size, shared_->lifted.get());
    };
    DetectionGraph graph =
        text ? graph_of(shared_->prompts->specialized(*text)) : graph_of(model());
    graph.preprocess.interpolation = interpolation;
    return graph;
  });
}

ImageRunner::Plan& ImageRunner::plan_for(Size size, Interpolation interpolation, const Text& text) {
  return plans_.get({size, interpolation, text ? text->signature : ""}, [&] {
    check_size(model().allowed, size.width, size.height);
    auto graph = graph_for(size, interpolation, text);
    auto pipeline = backend_->compile(*graph);
    return Plan{std::move(graph), std::move(pipeline)};
  });
}

ImageRunner::Text ImageRunner::text_for(const DetectOptions& options) const {
  if (!shared_->prompts) return nullptr;
  return with_context(shared_->name, [&] {
    return shared_->prompts->encode(options.prompt.empty() ? model().labels : options.prompt);
  });
}

ImageRunner::Text ImageRunner::usual_text() const {
  return shared_->prompts ? shared_->prompts->encode(example_prompts(model())) : nullptr;
}

Selection ImageRunner::selection_for(const DetectOptions& options) const {
  int classes = model().head.classes;
  with_context(shared_->name, [&] {
    check_prompts(model(), options.prompt);
    if (!options.prompt.empty()) classes = static_cast<int>(options.prompt.size());
    require(classes > 0 || !shared_->prompts, ErrorCode::kInvalidArgument,
            "this open-vocabulary model needs a prompt for each class to find, as in --prompt "
            "\"a dog\"");
  });
  Selection selection = selection_of(model().head, options);
  // A default choice of classes may not fit this call's prompts.
  check_classes({.classes = classes},
                {.classes = shared_->prompts ? selection.classes : options.classes});
  return selection;
}

std::span<const std::string> ImageRunner::labels_for(const Text& text) const {
  return text ? text->prompts : model().labels;
}

}  // namespace besra
