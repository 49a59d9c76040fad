#pragma once

#include <memory>
#include <mutex>

#include "besra/detector.hpp"
#include "formats/open.hpp"
#include "plan/backend.hpp"
#include "runtime/graph_cache.hpp"

namespace besra {

/// What a Detector does: runs a model on images, compiling it for each input size it needs.
class ImageRunner {
 public:
  explicit ImageRunner(OpenedModel opened);
  /// A clone.
  ImageRunner(const ImageRunner& other);
  ImageRunner& operator=(const ImageRunner&) = delete;

  const Model& model() const { return shared_->model; }
  DetectorInfo info() const;
  const Backend& backend() const { return *backend_; }
  std::vector<Detections> detect(std::span<const ImageView> images, const DetectOptions& options);
  std::vector<Detections> detect_encoded(std::span<const std::span<const std::byte>> files,
                                         const DetectOptions& options);
  void enqueue(std::span<const ImageView> images, const DeviceDetections& results, void* stream,
               const DetectOptions& options);

 private:
  struct Shared {
    std::string name;
    Model model;
    GraphCache<Size, DetectionGraph> graphs;
  };
  struct Plan {
    std::shared_ptr<const DetectionGraph> graph;
    std::unique_ptr<Pipeline> pipeline;
  };

  /// Compiles now if the input size is known, so that errors and the wait come with loading.
  void prepare();
  /// Calls `visit` for each run of neighbours that need the same input size, with the place of its
  /// first image. It and the next need the mutex.
  void for_each_group(
      std::span<const ImageView> images,
      const std::function<void(Pipeline&, std::span<const ImageView>, std::size_t)>& visit);
  std::vector<Detections> detect_locked(std::span<const ImageView> images,
                                        const DetectOptions& options);
  std::shared_ptr<const DetectionGraph> graph_for(Size input_size) const;
  Pipeline& pipeline_for(Size input_size);
  Selection selection_for(const DetectOptions& options) const;
  void add_labels(Detections& detections) const;

  std::shared_ptr<Shared> shared_;
  std::mutex mutex_;
  std::unique_ptr<Backend> backend_;
  RecentCache<Size, Plan> plans_;
};

}  // namespace besra
