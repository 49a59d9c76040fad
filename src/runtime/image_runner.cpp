#include "runtime/image_runner.hpp"

#include <future>

#include "backends/registry/registry.hpp"
#include "detect/allowed_shapes.hpp"
#include "detect/cluster.hpp"
#include "heads/heads.hpp"
#include "lower/lower.hpp"

namespace besra {

ImageRunner::ImageRunner(OpenedModel opened)
    : shared_(std::make_shared<Shared>()), backend_(make_backend(opened.config.options)) {
  const Options& options = opened.config.options;
  Model& model = opened.model;
  with_context(opened.name, [&] {
    check_operators(model.network);
    complete_model(model, options);
    if (options.batch.max > 0) check_batch(model.allowed, options.batch.opt);
  });
  for (int id = static_cast<int>(model.labels.size()); id < model.head.classes; ++id)
    model.labels.push_back(std::to_string(id));
  backend_->adopt(opened.caches);
  shared_->name = std::move(opened.name);
  shared_->model = std::move(model);
  prepare();
}

ImageRunner::ImageRunner(const ImageRunner& other)
    : shared_(other.shared_), backend_(other.backend_->clone()) {
  prepare();
}

void ImageRunner::prepare() {
  const Size size = model().preprocess->size;
  if (size != Size{}) with_context(shared_->name, [&] { pipeline_for(size); });
}

std::vector<Detections> ImageRunner::detect(std::span<const ImageView> images,
                                            const DetectOptions& options) {
  const std::lock_guard lock(mutex_);
  return detect_locked(images, options);
}

std::vector<Detections> ImageRunner::detect_encoded(
    std::span<const std::span<const std::byte>> files, const DetectOptions& options) {
  // Bounds the memory that decoded pictures take.
  constexpr std::size_t kMostDecoded = 64;
  std::vector<Detections> results;
  const std::lock_guard lock(mutex_);
  while (results.size() < files.size()) {
    const auto some =
        files.subspan(results.size(), std::min(kMostDecoded, files.size() - results.size()));
    std::vector<ImageView> views = backend_->decode(some);
    std::vector<std::future<Image>> decoding(some.size());
    const auto policy = some.size() > 1 ? std::launch::async : std::launch::deferred;
    for (std::size_t i = 0; i < some.size(); ++i) {
      if (views[i].width == 0) decoding[i] = std::async(policy, decode_image, some[i]);
    }
    std::vector<Image> on_host(some.size());
    for (std::size_t i = 0; i < some.size(); ++i) {
      if (!decoding[i].valid()) continue;
      views[i] = on_host[i] = with_context(fmt::format("file {}", results.size() + i),
                                           [&] { return decoding[i].get(); });
    }
    std::ranges::move(detect_locked(views, options), std::back_inserter(results));
  }
  return results;
}

void ImageRunner::enqueue(std::span<const ImageView> images, const DeviceDetections& results,
                          void* stream, const DetectOptions& options) {
  const Selection selection = selection_for(options);
  require(!model().head.clustering, ErrorCode::kUnsupported,
          "{}: a DeepStream config's clustering runs on the CPU, so it needs detect()",
          shared_->name);
  require(results.capacity > 0 && results.counts != nullptr && results.boxes != nullptr &&
              results.scores != nullptr && results.class_ids != nullptr,
          ErrorCode::kInvalidArgument, "the results need a capacity and all four arrays");
  const std::lock_guard lock(mutex_);
  for_each_group(images, [&](Pipeline& pipeline, auto group, std::size_t first) {
    pipeline.enqueue(group, selection, from_image(results, first), stream);
  });
}

std::vector<Detections> ImageRunner::detect_locked(std::span<const ImageView> images,
                                                   const DetectOptions& options) {
  Selection selection = selection_for(options);
  const std::optional<Clustering>& clustering = model().head.clustering;
  // Clustering needs every box, so it applies the limit itself.
  const int limit = clustering ? std::exchange(selection.max_detections, 0) : 0;
  std::vector<Detections> results(images.size());
  for_each_group(images, [&](Pipeline& pipeline, auto group, std::size_t first) {
    pipeline.detect(group, selection, std::span(results).subspan(first, group.size()));
  });
  for (Detections& result : results) {
    if (clustering) {
      const Placement placement = place(*model().preprocess, {result.width, result.height});
      cluster(result, overridden(*clustering, options), selection, placement, limit);
    }
    add_labels(result);
  }
  return results;
}

void ImageRunner::for_each_group(
    std::span<const ImageView> images,
    const std::function<void(Pipeline&, std::span<const ImageView>, std::size_t)>& visit) {
  std::vector<ImageView> views;
  std::vector<Size> sizes;
  for (const ImageView& image : images) {
    views.push_back(resolved(image));
    sizes.push_back(place(*model().preprocess, {image.width, image.height}).input);
  }
  for (std::size_t first = 0, last = 0; first < views.size(); first = last) {
    while (last < views.size() && sizes[last] == sizes[first]) ++last;
    with_context(shared_->name, [&] {
      visit(pipeline_for(sizes[first]), std::span(views).subspan(first, last - first), first);
    });
  }
}

DetectorInfo ImageRunner::info() const {
  DetectorInfo info{.family = model().head.family,
                    .input_size = model().preprocess->size,
                    .max_batch = backend_->largest_batch(),
                    .max_detections = model().head.defaults.max_detections};
  const auto graph = graph_for(place(*model().preprocess, {640, 640}).input);
  for (const Level& level : graph->decoding.levels) {
    info.stride = std::max(info.stride, static_cast<int>(std::lround(level.stride_x)));
  }
  return info;
}

std::shared_ptr<const DetectionGraph> ImageRunner::graph_for(Size input_size) const {
  return shared_->graphs.get(input_size, [&] { return make_detection_graph(model(), input_size); });
}

Pipeline& ImageRunner::pipeline_for(Size input_size) {
  const auto compile = [&] {
    check_size(model().allowed, input_size.width, input_size.height);
    auto graph = graph_for(input_size);
    auto pipeline = backend_->compile(*graph);
    return Plan{std::move(graph), std::move(pipeline)};
  };
  return *plans_.get(input_size, compile).pipeline;
}

Selection ImageRunner::selection_for(const DetectOptions& options) const {
  const int classes = model().head.classes;
  for (const int id : options.classes) {
    require(id >= 0 && (classes == 0 || id < classes), ErrorCode::kInvalidArgument,
            "there is no class {}: the model has {} classes, counted from 0", id, classes);
  }
  return overridden(model().head.defaults, options);
}

void ImageRunner::add_labels(Detections& detections) const {
  const std::vector<std::string>& labels = model().labels;
  for (Detection& detection : detections.items) {
    const int id = detection.class_id;
    detection.label = id >= 0 && id < std::ssize(labels) ? labels[id] : std::to_string(id);
  }
}

}  // namespace besra
