#include "runtime/image_runner.hpp"

#include "backends/registry/registry.hpp"
#include "detect/cluster.hpp"
#include "heads/heads.hpp"
#include "lower/lower.hpp"

namespace besra {

ImageRunner::ImageRunner(std::string name, Model model, const Options& options)
    : shared_(std::make_shared<Shared>()), backend_(make_backend(options)) {
  with_context(name, [&] {
    check_operators(model.network);
    complete_model(model, options);
  });
  shared_->name = std::move(name);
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
  Selection selection = selection_for(options);
  const std::optional<Clustering>& clustering = model().head.clustering;
  // Clustering needs every box, so it applies the limit itself.
  const int limit = clustering ? std::exchange(selection.max_detections, 0) : 0;
  std::vector<ImageView> views;
  std::vector<Size> sizes;
  for (const ImageView& image : images) {
    views.push_back(resolved(image));
    sizes.push_back(place(*model().preprocess, {image.width, image.height}).input);
  }

  std::vector<Detections> results(images.size());
  const std::lock_guard lock(mutex_);
  // Neighbours that need the same input size go to the back end together.
  for (std::size_t first = 0, last = 0; first < views.size(); first = last) {
    while (last < views.size() && sizes[last] == sizes[first]) ++last;
    with_context(shared_->name, [&] {
      pipeline_for(sizes[first])
          .detect(std::span(views).subspan(first, last - first), selection,
                  std::span(results).subspan(first, last - first));
    });
  }
  for (Detections& result : results) {
    if (clustering) {
      const Placement placement = place(*model().preprocess, {result.width, result.height});
      cluster(result, overridden(*clustering, options), selection, placement, limit);
    }
    add_labels(result);
  }
  return results;
}

Pipeline& ImageRunner::pipeline_for(Size input_size) {
  const auto compile = [&] {
    auto graph =
        shared_->graphs.get(input_size, [&] { return make_detection_graph(model(), input_size); });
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
